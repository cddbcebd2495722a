"""The site document, its devices, nodes and cables, and what operators set aside."""
