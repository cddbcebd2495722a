"""The driver for a subnet under plain OpenSM.

`driver` runs in the control plane and only calls the agent. The rest runs in the agent, on OpenSM's host: `syntax` and
`layout` read and render the partitions file, `file` replaces it, and `keeper` makes a change and proves it.
"""

from fabricmgr_adapters.opensm.driver import OpenSm

__all__ = ["OpenSm"]
