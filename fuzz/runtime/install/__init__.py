"""Builds the environments in which the backends run, with uv."""
