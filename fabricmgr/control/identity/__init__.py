"""Who is asking: tokens, console sessions and OIDC.

What each role may do is in `domain.access`. It calls only `replica`.
"""
