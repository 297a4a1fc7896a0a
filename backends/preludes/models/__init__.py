"""Runs a whole model, or a piece of one. fuzz/check/models/source.py writes the rest."""
