"""PostgreSQL: connections, tables and the private cluster, and named queries in folders that mirror `control`.

A query sits in the folder that owns its table, and any part of `control` may call it.
"""
