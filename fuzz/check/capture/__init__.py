"""Runs the user's script or model, and gathers the calls that it makes."""
