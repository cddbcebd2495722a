"""The event log: reading it, following it, and sending it to webhooks.

Events are written by whoever makes them true, through `store.events`. It calls only `replica`.
"""
