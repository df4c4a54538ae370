"""The studio: a web page to see, approve and rewind runs, and the routes that only it needs.

`static/` is built from the TypeScript in the repository's `studio/` folder.
"""

from stepgraph.server.studio.api import api_router
from stepgraph.server.studio.page import page_router

__all__ = ["api_router", "page_router"]
