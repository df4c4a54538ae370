"""Where a request comes from: this machine, the server's own pages, or another site."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection


@lru_cache(16)
def is_loopback(host: str) -> bool:
    """Tell whether a name or address can only mean this machine."""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


def has_loopback_host(headers: Headers) -> bool:
    """Tell whether the client called the server by a name that can only mean this machine."""
    try:
        return is_loopback(urlsplit(f"//{headers.get('host', '')}").hostname or "")
    except ValueError:
        return False


def foreign_origin(headers: Headers) -> str | None:
    """Return the site whose page sent a request, unless it is the server's own or no page did."""
    origin, host = headers.get("origin"), headers.get("host", "")
    return None if origin is None or origin.partition("://")[2].lower() == host.lower() else origin


def is_local_request(request: HTTPConnection, trusted_sites: Collection[str]) -> bool:
    """Tell whether a request began on this machine: not behind a tunnel, nor on an unknown site."""
    headers = request.headers
    return (
        request.client is not None
        and is_loopback(request.client.host)
        and has_loopback_host(headers)
        and not any(name.startswith(("forwarded", "x-forwarded-")) for name in headers)
        and foreign_origin(headers) in (None, *trusted_sites)
    )
