"""Give no lease to a replica of 0.1, which takes any schema for its own. Without a lease it writes to no device."""

from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.execute("ALTER TABLE replicas ADD COLUMN version TEXT")
    op.execute(
        """CREATE FUNCTION refuse_first_release() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            RAISE 'This database has been upgraded, and fabricmgr 0.1 cannot run on it. Run 0.2 or later.';
        END $$"""
    )
    op.execute(
        """CREATE TRIGGER refuse_first_release BEFORE INSERT OR UPDATE ON replicas
        FOR EACH ROW WHEN (NEW.version IS NULL) EXECUTE FUNCTION refuse_first_release()"""
    )
