"""PostgreSQL: tables, named queries and the private cluster."""
