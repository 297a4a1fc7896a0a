"""Collects case files as tests."""
