"""Everything that acts: the saga, the reconcilers and the leases that keep them apart."""
