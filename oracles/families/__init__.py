"""What each family of operators computes. oracles/steps.py finds every file here by itself.

A file's `REFERENCES` map a family's name to a function of three arguments: the `Stage`, the input
as a `Value`, and the other tensor arguments. It computes in float64 or exact integers, and returns
a `Computed`. A view needs no reference, because its layout says what it reads.

In these files, `frame` is the `Windows` of a pool.
"""
