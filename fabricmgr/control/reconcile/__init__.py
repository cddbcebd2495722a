"""One loop for each device: read it, store what changed, and repair what has drifted.

It calls `evidence` to judge a reading, `fencing` to repair, `site` to store cables, and `replica`.
"""
