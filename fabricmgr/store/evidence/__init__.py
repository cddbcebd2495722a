"""Queries that only read, for status, reports, usage and metrics."""
