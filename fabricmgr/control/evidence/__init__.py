"""What we tell people and programs: status, the audit, reports, topology, usage and metrics.

Nothing here can write to a device. It calls `fencing.readers`, `events` and `replica`.
"""
