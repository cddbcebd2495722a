"""The only code that writes to a device: connections, claims, and converging a partition on its target.

Other folders write through `claims.Fencing` and read through `readers.Readers`, and never see a driver. It calls
`replica`.
"""
