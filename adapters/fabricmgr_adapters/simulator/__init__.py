"""Simulated NVLink controllers and UFMs that speak the real wire protocols, and a handle to drive them."""

from fabricmgr_adapters.simulator.handle import FaultHandle, Simulator, SimulatorError

__all__ = ["FaultHandle", "Simulator", "SimulatorError"]
