"""The verdict on a whole model, the lines at fault in it, and a fix.

capture/graph.py holds a model as statements and tensors. From there:

    source.py       a graph as source text, for a backend and for the reference
    comparing.py    how far from float64 a backend may be
    bench.py        runs a graph on the reference and on one backend
    locating.py     from a failing graph to its smallest failing pieces
    reproducing.py  a standalone script for a piece
    patches.py      the repairs of one call, as a module with `apply(model)`
    judging.py      one backend's verdict on each model
    fixing.py       chooses the repairs that suit all backends, and checks the model with them
"""
