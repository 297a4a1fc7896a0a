"""The case as immutable data: tensors, steps, layouts, windows, limits and errors."""
