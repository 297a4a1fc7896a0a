"""A user's own function, from `--kernel`, as a backend.

kernel.py        `Kernel`: where the function is, and its signature, as plain data
binding.py       which of an operator's calls that signature can take, and how each is written
description.py   the `Backend` that follows from both
"""
