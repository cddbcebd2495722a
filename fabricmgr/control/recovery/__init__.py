"""After a restore or a failover: compare the fabric with the database, take a side for each tenant, and resume.

It calls `site`, `operations`, `evidence`, `fencing` and `replica`.
"""
