"""What acts by the clock or on health, with no person asking.

It asks `operations` for ordinary changes, as a user would, and never writes to a device. Whatever is due is a row that
any reconciling replica may claim, judged by the database's clock.
"""
