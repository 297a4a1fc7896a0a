"""Each file's `REFERENCES` say what its families compute, in float64 or exact integers."""
