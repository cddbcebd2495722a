"""The routes under /api/v1, by subject. Every handler in this package is served."""
