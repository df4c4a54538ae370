"""`python -m stepgraph`."""

from stepgraph.cli import main

main()
