"""What a repair ticket needs of a tray, and when devices' certificates expire."""

from alembic import op

revision = "0018"
down_revision = "0017"

# With its digest gone, UFM's next reading is stored again, and fills `port_cables`.
STATEMENTS = """
ALTER TABLE devices ADD COLUMN chassis_serials JSONB DEFAULT '{}' NOT NULL;
ALTER TABLE nodes ADD COLUMN added_at TIMESTAMP WITH TIME ZONE;
ALTER TABLE nodes ALTER COLUMN added_at SET DEFAULT now();

CREATE TABLE port_cables (
    guid TEXT PRIMARY KEY,
    switch_guid TEXT NOT NULL,
    switch TEXT NOT NULL,
    switch_port TEXT NOT NULL
);
UPDATE cabling SET digest = '' WHERE source = 'ufm';

CREATE TABLE certificates (
    device_id INTEGER NOT NULL REFERENCES devices (id) ON DELETE CASCADE,
    endpoint TEXT NOT NULL,
    revision INTEGER NOT NULL,
    checked_at TIMESTAMP WITH TIME ZONE NOT NULL,
    what TEXT,
    expires_at TIMESTAMP WITH TIME ZONE,
    PRIMARY KEY (device_id, endpoint)
)
"""


def upgrade() -> None:
    for statement in STATEMENTS.split(";"):
        op.execute(statement)
