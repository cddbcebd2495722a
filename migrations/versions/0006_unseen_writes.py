"""The members that an accepted write has moved, and that no reading has shown."""

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.execute("ALTER TABLE partitions ADD COLUMN unseen TEXT[] DEFAULT '{}' NOT NULL")
    op.execute("INSERT INTO stale_space SELECT rack_id FROM rack_space")  # A count now keeps to one subnet.
