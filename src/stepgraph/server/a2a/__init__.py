"""`/a2a/{assistant}`: every assistant as an agent of the Agent2Agent protocol."""

from stepgraph.server.a2a.routes import router as router
