"""What sets a case apart from the plainest one, in words."""
