"""What ONES clients leave with us: the webhooks that they ask for, and the servers that they attach as shared."""

from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.execute(
        """CREATE TABLE callbacks (
            id UUID DEFAULT gen_random_uuid() PRIMARY KEY,
            operation_id UUID NOT NULL UNIQUE,
            receiver TEXT NOT NULL,
            body TEXT,
            state TEXT DEFAULT 'pending' NOT NULL,
            created_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
            due_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
            attempts INTEGER DEFAULT 0 NOT NULL,
            latest JSONB DEFAULT '[]' NOT NULL
        )"""
    )
    op.execute("CREATE INDEX callbacks_pending ON callbacks (receiver, due_at) WHERE state = 'pending'")
    op.execute(
        """CREATE TABLE attachments (
            tenant_id INTEGER REFERENCES tenants (id),
            node_id INTEGER REFERENCES nodes (id) ON DELETE CASCADE,
            PRIMARY KEY (tenant_id, node_id)
        )"""
    )
