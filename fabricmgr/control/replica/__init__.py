"""One process among several: its lease, wake-ups, takeover, background tasks, start and stop.

It knows nothing of devices, and calls no other folder.
"""
