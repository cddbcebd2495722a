"""The event log, and how far each reader has got."""
