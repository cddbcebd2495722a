"""The driver for UFM, NVIDIA's InfiniBand fabric manager."""

from fabricmgr_adapters.ufm.subnet import Ufm

__all__ = ["Ufm"]
