"""The descriptions of the built-in backends."""
