"""The driver for NMX-C, NVIDIA's NVLink controller."""

from fabricmgr_adapters.nmxc.controller import NmxController

__all__ = ["NmxController"]
