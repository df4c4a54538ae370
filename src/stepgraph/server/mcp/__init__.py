"""`/mcp`: every assistant as a tool of the Model Context Protocol."""

from stepgraph.server.mcp.routes import router as router
