"""Tenants, who has each GPU, what is free, and the record of each operation."""
