"""The subset of the NMX-C wire schema that fabricmgr uses."""
