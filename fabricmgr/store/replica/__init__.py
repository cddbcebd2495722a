"""Heartbeats, claims and the sharing out of devices."""
