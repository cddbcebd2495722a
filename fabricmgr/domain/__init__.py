"""The rules of the product, with no I/O."""
