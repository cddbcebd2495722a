"""Alembic's entry point. `fabricmgr migrate` runs it, on a connection that holds the migration lock."""

from alembic import context

from fabricmgr.store.tables import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
