"""The schema of `langgraph.json`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from stepgraph.errors import suggest


def _letters(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).casefold()


class _Section(BaseModel):
    """An object in the config. A key that is `null` counts as left out.

    A key that is dropped by mistake could leave the server unprotected. So an unknown key stops
    the start if it resembles a known one, begins with `disable`, or is in a protective section.
    """

    model_config = ConfigDict(extra="allow")
    is_protective: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, value: Any) -> Any:
        """Read `Auth` as `auth`, and `requireHttps` as `require_https`."""
        if not isinstance(value, dict):
            return value
        known = {_letters(name): name for name in cls.model_fields}
        given: dict[str, str] = {}
        for key in value:
            name = known.get(_letters(key)) or str(key)
            if (first := given.setdefault(name, key)) != key:
                raise ValueError(f"{first!r} and {key!r} are the same key, so keep one")
        return {name: value[key] for name, key in given.items() if value[key] is not None}

    @model_validator(mode="after")
    def _refuse_doubtful_keys(self) -> Self:
        known = list(type(self).model_fields)
        for key in self.model_extra or ():
            is_typo = get_close_matches(key.casefold(), known, cutoff=0.75)
            if self.is_protective or is_typo or key.casefold().startswith(("disable", "encrypt")):
                raise ValueError(f"{key!r} is not supported.{suggest(key, known)}".rstrip("."))
        return self

    def ignored(self) -> Iterator[str]:
        """Yield the keys that were given and have no effect."""
        yield from (key for key in self.model_extra or () if key != "$schema")
        for name, value in self:
            if isinstance(value, _Section):
                yield from (f"{name}.{key}" for key in value.ignored())


class _Protective(_Section):
    is_protective = True


class _Source(_Section):
    path: str

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class GraphSource(_Source):
    """Where a graph is defined."""

    description: str | None = None


class _Auth(_Source, _Protective):
    pass


class _Index(_Section):
    embed: str
    dims: int
    fields: list[str] | None = None


class _ItemLifetime(_Section):
    default_ttl: float | None = None
    refresh_on_read: bool = True
    sweep_interval_minutes: float | None = None


class _Store(_Section):
    index: _Index | None = None
    ttl: _ItemLifetime | None = None


class Cors(_Protective):
    """What pages of other sites may do. Credentials are allowed by default, except to `"*"`."""

    allow_origins: list[str] = []
    allow_origin_regex: re.Pattern[str] | None = None
    allow_methods: list[str] = ["*"]
    allow_headers: list[str] = ["*"]
    allow_credentials: bool | None = None
    allow_private_network: bool = False
    expose_headers: list[str] = ["Content-Location", "Location", "Retry-After", "X-Pagination-Next"]
    max_age: Annotated[int, Field(ge=0)] = 600

    @field_validator("allow_methods")
    @classmethod
    def _upper_case(cls, methods: list[str]) -> list[str]:
        return [each.strip().upper() for each in methods]


class Http(_Protective):
    """The routes that are served, and how requests reach them."""

    cors: Cors = Cors()
    disable_assistants: bool = False
    disable_threads: bool = False
    disable_runs: bool = False
    disable_store: bool = False
    disable_mcp: bool = False
    disable_a2a: bool = False
    disable_meta: bool = False
    disable_ui: bool = False
    disable_webhooks: bool = False

    @property
    def disabled(self) -> set[str]:
        """The `X` of each `disable_X` that is set."""
        flags = (name for name, value in self if name.startswith("disable_") and value)
        return {name.removeprefix("disable_") for name in flags}


class _WebhookUrls(_Protective):
    allowed_domains: list[str] = []
    allowed_ports: list[int] | None = None
    require_https: bool = False


class WebhookPolicy(_Protective):
    """Where webhooks may go, and the headers that they carry."""

    url: _WebhookUrls = _WebhookUrls()
    headers: dict[str, str] = {}


class Config(_Section):
    """A whole `langgraph.json`."""

    graphs: dict[str, GraphSource] = Field(min_length=1)
    dependencies: list[str] = []
    env: str | dict[str, str | int | float] | None = None
    store: _Store = _Store()
    auth: _Auth | None = None
    http: Http = Http()
    webhooks: WebhookPolicy = WebhookPolicy()
