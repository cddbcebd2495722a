"""When a webhook's receiver answered 410 Gone."""

from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.execute("ALTER TABLE cursors ADD COLUMN stopped_at TIMESTAMP WITH TIME ZONE")
