"""Findings: their identity and life, the store, and the known-fault file."""
