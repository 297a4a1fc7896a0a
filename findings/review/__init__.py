"""What people decide about causes: the known-fault file, marks, merges and splits."""
