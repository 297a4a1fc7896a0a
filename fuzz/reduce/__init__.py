"""Makes a failing case as small as it can be.

Read `reducer.py` first: it has the algorithm, and runs nothing itself. `move.py` says how to write
a move, `moves.py` lists them, and each `*_moves.py` holds one group. `fault.py` runs the attempts
on a backend, and decides whether they still show the same fault.
"""
