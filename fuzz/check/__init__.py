"""From a script of the user's to a verdict on each of its lines."""
