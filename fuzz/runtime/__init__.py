"""Workers, the hosts that they run on, and their environments."""
