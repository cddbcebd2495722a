"""Pure renderers of a tenant's topology for its scheduler."""
