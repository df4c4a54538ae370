"""Serves the page's files. They hold no data, so they need no credentials."""

from __future__ import annotations

from pathlib import Path
from typing import Final

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

_POLICY: Final = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",  # A message may hold a picture. Nothing is loaded from elsewhere.
    "font-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",  # No other site may frame the page and steal a click on Approve.
    "require-trusted-types-for 'script'",  # With no policy allowed, `innerHTML` throws.
    "trusted-types 'none'",
)
_HEADERS: Final = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",  # Or the browser may look up the host of a model's link.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # Names stay the same across versions; the ETag tells them apart.
}
# Not left to `mimetypes`, which on Windows believes whatever the registry says.
_TYPES: Final = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES: Final = StaticFiles(directory=Path(__file__).with_name("static"))

page_router: Final = APIRouter(include_in_schema=False)


@page_router.get("/studio")
async def page(request: Request) -> Response:
    """Serve the page."""
    return await asset("index.html", request)


@page_router.get("/studio/")
async def page_with_slash() -> Response:
    """Send the browser to the one address from which the page's relative links work."""
    return RedirectResponse("../studio")


@page_router.get("/studio/static/{name}")
async def asset(name: str, request: Request) -> Response:
    """Serve one of the page's files."""
    response = await _FILES.get_response(name, request.scope)
    response.headers.update(_HEADERS)
    if media_type := _TYPES.get(Path(name).suffix):
        response.headers["Content-Type"] = media_type
    return response
