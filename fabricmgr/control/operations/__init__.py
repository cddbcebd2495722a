"""One change to one tenant: plan it, book it, run it as a saga, and record it.

Tenants' own records are here too, and so is the choice of GPUs for a count. It calls `fencing` to write to devices, and
`replica`.
"""
