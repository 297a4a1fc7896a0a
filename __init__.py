"""A differential fuzzer for pooling and view operators. docs/api.md names the public API."""

__version__ = "0.1.0"
