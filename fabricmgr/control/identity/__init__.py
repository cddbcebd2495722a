"""Who is asking: tokens, console sessions and OIDC, and the access log of who asked.

What each role may do is in `domain.access`. It calls only `replica`.
"""
