"""Everything that acts, in folders that only call downward. `plane` puts them together."""
