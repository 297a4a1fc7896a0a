"""Campaigns: the lanes that share the time, and what each one draws."""
