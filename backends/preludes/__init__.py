"""Source that a worker runs before its first program, kept in files so that it can be linted.

poolfuzz never imports these modules. `source/prelude.py` reads them as text, and replaces each
import of another prelude by that file's text. Reproducers print all of it but the module's
docstring, so keep it short, and explain in that docstring. It must run on Python 3.9.
"""
