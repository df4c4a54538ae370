"""Posts webhooks, only to the addresses that the config allows."""

from __future__ import annotations

import os
import re
from functools import partial
from typing import Any, Final

import httpx

from stepgraph._json import dumps
from stepgraph.server.config import Config
from stepgraph.server.custom_app import CustomApp
from stepgraph.server.errors import Invalid, SetupError

TIMEOUT_SECONDS: Final = 10

_VARIABLE: Final = re.compile(r"\$\{\{\s*env\.(\w+)\s*\}\}")


class Webhooks:
    """Checks addresses and posts to them.

    Args:
        own_app: The project's `http.app`. An address that is only a path is one of its routes.
    """

    def __init__(self, config: Config, own_app: CustomApp | None) -> None:
        policy = config.webhooks
        self.is_enabled = not config.http.disable_webhooks
        # A webhook has no user, so it cannot call a route that needs one.
        is_closed = policy.url.disable_loopback or config.http.enable_custom_route_auth
        self._own_app = None if is_closed else own_app
        self._rules = policy.url
        self._headers = {
            name: _VARIABLE.sub(partial(_variable, policy.env_prefix), text)
            for name, text in policy.headers.items()
        }
        self._client: httpx.AsyncClient | None = None

    def check(self, address: str) -> httpx.URL:
        """Return the address as it will be called, or raise `Invalid`."""
        try:
            url = httpx.URL(address)
            problem = self._problem(url) if self.is_enabled else None
        except (httpx.InvalidURL, ValueError):
            problem = "not a URL"
        if problem:
            raise Invalid([(["webhook"], problem)])
        return url

    def _problem(self, url: httpx.URL) -> str | None:
        rules, host = self._rules, url.raw_host.decode()
        if rules.max_url_length is not None and len(str(url)) > rules.max_url_length:
            return f"longer than the {rules.max_url_length} characters that the server allows"
        if self._own_app is not None and _is_path(url):
            return None if self._own_app.has_route("POST", url.path) else "not a route of http.app"
        if url.scheme != "https" and (url.scheme != "http" or rules.require_https):
            return f"must start with {'' if rules.require_https else 'http:// or '}https://"
        if not any(
            host == domain or (domain.startswith("*.") and host.endswith(domain[1:]))
            for domain in map(str.lower, rules.allowed_domains)
        ):
            return f"host {host!r} is not in webhooks.url.allowed_domains of the server's config"
        port = url.port or (443 if url.scheme == "https" else 80)
        if port not in (range(1, 2**16) if rules.allowed_ports is None else rules.allowed_ports):
            return f"port {port} is not in webhooks.url.allowed_ports of the server's config"
        return None

    async def post(self, address: str, body: Any) -> int:
        """Post JSON and return the status. A redirect is not followed, nor the reply read."""
        url = self.check(address)  # The config may have changed since the run was accepted.
        headers = self._headers | {"Content-Type": "application/json"}
        if self._own_app is not None and _is_path(url):
            transport = httpx.ASGITransport(self._own_app)
            async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as own:
                return (await own.post(url, content=dumps(body), headers=headers)).status_code
        self._client = self._client or httpx.AsyncClient(timeout=TIMEOUT_SECONDS)
        async with self._client.stream("POST", url, content=dumps(body), headers=headers) as reply:
            return reply.status_code

    async def close(self) -> None:
        """Close the connections."""
        if self._client is not None:
            await self._client.aclose()


def _is_path(url: httpx.URL) -> bool:
    return not url.scheme and not url.host and url.path.startswith("/")


def _variable(prefix: str, found: re.Match[str]) -> str:
    if not found[1].startswith(prefix):
        raise SetupError(f"webhooks.headers uses {found[1]}, which lacks the env_prefix {prefix}.")
    if found[1] not in os.environ:
        raise SetupError(f"webhooks.headers uses the variable {found[1]}, which is not set.")
    return os.environ[found[1]]
