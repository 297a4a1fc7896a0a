"""Reads plain values and tensors from JSON data, with errors that name the place."""
