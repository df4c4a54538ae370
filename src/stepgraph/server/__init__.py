"""The HTTP server behind `stepgraph dev`, `serve` and `worker`. Needs the extra `server`.

Its public interface is the commands and the protocol, not these modules.
"""
