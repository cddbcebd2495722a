"""What devices say of their hardware."""
