"""Device drivers for fabricmgr, and the simulator that they are tested against."""
