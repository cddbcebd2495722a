"""`fabricmgr-agent`, which runs on a host of an InfiniBand fabric and reads the ports' own PKey tables, and its client.

`main` and `app` serve HTTP. `fabric` keeps the routes to the ports, and has a `child` process `probe` them through
`mad`. Given OpenSM's partitions file, the agent also runs `opensm.keeper`. The control plane loads only `client`.
"""
