"""A subnet's witness, and the ports that may not be sold because of their PKey tables."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.execute("ALTER TABLE devices ADD COLUMN witness TEXT")
    op.execute("ALTER TABLE ports ADD COLUMN table_fault TEXT")
    op.execute("CREATE INDEX ports_table_fault ON ports (subnet_id) WHERE table_fault IS NOT NULL")
