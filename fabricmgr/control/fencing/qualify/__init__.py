"""`fabricmgr qualify`: try each kind of write on a few idle trays, put everything back, and report.

It needs no database and calls only drivers. `inspection` decides whether the trays are idle, `journal` records what
may be touched before anything is, `bench` is the one place that writes, `racks` and `subnets` are the trials, `restore`
undoes them from the journal alone, and `run` ties these together.
"""
