"""A PKey's QoS, how an NVLink partition names its GPUs, and whether a controller is polled."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for table in ("devices", "partitions"):
        op.execute(f"ALTER TABLE {table} ADD COLUMN qos JSONB, ADD COLUMN by_uid BOOLEAN DEFAULT false NOT NULL")
    op.execute("ALTER TABLE devices ADD COLUMN polled TEXT")
