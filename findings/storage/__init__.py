"""The store: causes, findings and runs in one SQLite file."""
