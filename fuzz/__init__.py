"""Campaigns, workers, minimization, bisection and the command line."""
