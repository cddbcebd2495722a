"""What the site consists of: its document, nodes, discovery, adoption, cabling, cordons and pauses.

It reads devices through `evidence` and `fencing`, and asks `operations` for any change to a tenant.
"""
