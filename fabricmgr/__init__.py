"""Share NVL72 racks between tenants, fenced in hardware."""
