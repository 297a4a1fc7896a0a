"""Source that workers run besides a prelude. No reproducer prints it."""
