"""A claim can be on a whole device, for a write to something that has no record of its own."""

from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.execute("ALTER TABLE claims ADD COLUMN device_id INTEGER")
