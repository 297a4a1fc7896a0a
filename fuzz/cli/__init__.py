"""The commands. Each imports what it needs when it runs, so that --help is quick."""

from poolfuzz.fuzz.cli.app import main

__all__ = ["main"]
