"""A real InfiniBand software stack without hardware: OpenSM on ibsim, loaded from an ibnetdiscover capture.

`capture` reads and writes such files, `sample` makes one, and `stack` runs the programs. Nothing here imports the
product, so what it reads from the ports can be used to judge the product.
"""

from fabricmgr_adapters.simulator.fabric.capture import Capture, CaptureError
from fabricmgr_adapters.simulator.fabric.programs import FabricError
from fabricmgr_adapters.simulator.fabric.sample import sample_capture
from fabricmgr_adapters.simulator.fabric.stack import CLOSED, Fabric, SubnetManager

__all__ = ["CLOSED", "Capture", "CaptureError", "Fabric", "FabricError", "SubnetManager", "sample_capture"]
