"""The `stepgraph` command. Each command imports the library when it runs, so `--help` is quick."""

from stepgraph.cli.app import main

__all__ = ["main"]
