"""Triage finds the cause of each failure, records it in the store, and writes its reproducer.

In a lane, `triage` chooses the next failure from the `backlog`. The `examiner` runs experiments on
it, and asks `match` after each whether a known finding explains it. The lane sends its conclusions
in a `report` to the campaign, whose `ledger` writes them to the store.
"""
