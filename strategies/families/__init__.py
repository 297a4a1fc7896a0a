"""Each file's `DRAWINGS` say how the steps of its families are drawn."""
