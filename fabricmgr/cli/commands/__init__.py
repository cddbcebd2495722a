"""The commands, by subject. Each module here is imported at start, and adds its own to `fabricmgr.cli.app`.

So that every command starts quickly, one that needs the server, the store or a driver imports it when it runs.
"""
