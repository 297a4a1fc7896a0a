"""Writes a case as Python source, for a worker or as a standalone reproducer."""
