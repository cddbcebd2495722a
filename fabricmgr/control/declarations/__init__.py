"""All the tenants at once, as a file declares them: export them, and plan the way from the site to a declaration.

Nothing here changes anything. A plan is a list of ordinary requests, which its caller sends. It calls `operations`.
"""
