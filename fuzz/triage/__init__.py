"""From failures to findings: what explains each, its life in the store, and its script."""
