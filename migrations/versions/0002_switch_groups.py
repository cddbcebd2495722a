"""Remember the cables that are down and the names of switch groups, so that an outage changes neither."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.execute("ALTER TABLE cabling ADD COLUMN links_down TEXT DEFAULT '' NOT NULL")
    op.execute("ALTER TABLE cabling ADD COLUMN groups TEXT DEFAULT '[]' NOT NULL")
