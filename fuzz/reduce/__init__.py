"""The minimizer, and the moves that it tries."""
