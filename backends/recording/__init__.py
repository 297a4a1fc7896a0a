"""The recorder: the code that runs inside a user's script, and notes what it does with tensors.

The script's interpreter has no poolfuzz, and imports this folder as `poolfuzz_recording`. So its
files import only each other, by relative name, and suit Python 3.9 and torch 2.1. They know no
operator: they are given the names to look out for, and tell of each such call in plain data.
"""
