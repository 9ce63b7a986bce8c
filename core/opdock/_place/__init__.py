"""Stage 4: a provider for each node, and partitions of neighbours."""
