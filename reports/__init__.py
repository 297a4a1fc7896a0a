"""pandas frames of a store, and HTML, Markdown, CSV and JUnit from them.

Nothing is imported here, so that a bug report does not wait for pandas.
"""
