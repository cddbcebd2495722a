"""Record why a site is in recovery, and on which timeline of PostgreSQL each device was last compared."""

from alembic import op

revision = "0008"
down_revision = "0007"

# A promotion begins a new timeline, and another cluster has another identifier. A standby has no answer.
_CURRENT_TIMELINE = """
CREATE FUNCTION current_timeline() RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pg_is_in_recovery() THEN RETURN NULL; END IF;
    RETURN (pg_control_system()).system_identifier || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8);
END $$"""


def upgrade() -> None:
    op.execute(_CURRENT_TIMELINE)
    op.execute("ALTER TABLE site ADD COLUMN recovery TEXT")
    op.execute("ALTER TABLE replicas ADD COLUMN timeline TEXT")
    for table in ("site", "devices"):
        op.execute(f"ALTER TABLE {table} ADD COLUMN timeline TEXT DEFAULT current_timeline() NOT NULL")
    # The first release knew a restore by the reason for its pause.
    op.execute("UPDATE site SET recovery = 'restore' WHERE paused = 'restored from a backup'")
