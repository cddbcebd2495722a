"""Our record of each partition."""
