"""Count every rack's room again, since a count no longer chooses a tray without a host's name."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.execute("INSERT INTO stale_space SELECT rack_id FROM rack_space")
