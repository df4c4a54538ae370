"""The schema of `langgraph.json`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar, Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from stepgraph.errors import suggest
from stepgraph.server import limits

# These keys only concern building a container image.
IMAGE_KEYS: Final = {
    "_INTERNAL_docker_tag",
    "api_version",
    "base_image",
    "dockerfile_lines",
    "image_distro",
    "keep_pkg_tools",
    "node_version",
    "pip_config_file",
    "pip_installer",
    "python_version",
    "source",
}
# A wildcard never passes one of these on. It has to be included by its name.
_CREDENTIAL_HEADERS: Final = {
    "authorization",
    "cookie",
    "proxy-authorization",
    "x-api-key",
    "x-service-key",
    "x-tenant-id",
}
_SECRET_WORDS: Final = re.compile("auth|credential|jwt|key|password|secret|session|token")


def _letters(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).casefold()


class _Section(BaseModel):
    """An object in the config. A key that is `null` counts as left out.

    A key that is dropped by mistake could leave the server unprotected. So an unknown key stops
    the start if it resembles a known one, switches something, or is in a protective section.
    """

    model_config = ConfigDict(extra="allow")
    is_protective: ClassVar[bool] = False
    nullable: ClassVar[tuple[str, ...]] = ()  # The keys for which `null` has a meaning of its own.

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
        respelt = {name: value[key] for name, key in given.items()}
        return {name: v for name, v in respelt.items() if v is not None or name in cls.nullable}

    @model_validator(mode="after")
    def _refuse_doubtful_keys(self) -> Self:
        known = list(type(self).model_fields)
        for key in self._unknown():
            is_typo = get_close_matches(key.casefold(), known, cutoff=0.75)
            is_switch = key.casefold().startswith(("disable", "enable", "encrypt"))
            if self.is_protective or is_typo or is_switch:
                raise ValueError(f"{key!r} is not supported.{suggest(key, known)}".rstrip("."))
        return self

    def _unknown(self) -> list[str]:
        return list(self.model_extra or ())

    def ignored(self) -> Iterator[str]:
        """Yield the keys that have no effect and deserve a warning."""
        yield from self._unknown()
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


class _Handlers(_Source, _Protective):
    pass


class AuthCache(_Protective):
    """For how long, and by which headers, the result of `authenticate` is remembered."""

    cache_keys: list[str] = []
    ttl_seconds: Annotated[float, Field(ge=0)] = 60
    max_size: Annotated[int, Field(ge=0)] = 1000


class _Security(_Section):
    securitySchemes: dict[str, dict[str, Any]] = {}
    security: list[dict[str, list[str]]] = []
    paths: dict[str, dict[str, list[dict[str, list[str]]]]] = {}


class _Auth(_Source, _Protective):
    path: str | None = None  # type: ignore[assignment]
    disable_studio_auth: bool = False
    openapi: _Security = _Security()
    cache: AuthCache | None = None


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
    path: str | None = None

    @model_validator(mode="after")
    def _refuse_options_for_own_store(self) -> Self:
        if self.path is not None and (self.index or self.ttl):
            raise ValueError("index and ttl cannot apply to the store in path, so set them there")
        return self


class _Serde(_Protective):
    nullable = ("allowed_msgpack_modules",)

    allowed_json_modules: list[tuple[str, ...]] | bool = False
    allowed_msgpack_modules: list[tuple[str, ...]] | bool | None = None
    pickle_fallback: bool = False

    def arguments(self) -> dict[str, Any]:
        """Return the arguments for `JsonPlusSerializer`, which takes `None` to allow no module."""
        given = self.model_dump(exclude_unset=True, exclude={"pickle_fallback"})
        allowed = {name: modules or None for name, modules in given.items()}
        return allowed | {"pickle_fallback": self.pickle_fallback}


class ThreadTtl(_Protective):
    """The lifetime of new threads, in minutes, and how expired threads are swept."""

    strategy: Literal["delete", "keep_latest"] = "delete"
    default_ttl: Annotated[float, Field(ge=0, le=limits.DELAY_SECONDS / 60)] | None = None
    sweep_interval_minutes: Annotated[float, Field(ge=0)] = 0
    sweep_limit: Annotated[int, Field(ge=1, le=10**9)] = 1000


class _Checkpointer(_Protective):
    ttl: ThreadTtl = ThreadTtl()
    serde: _Serde | None = None
    path: str | None = None
    backend: Literal["default", "custom", "mongo"] | None = None

    @model_validator(mode="after")
    def _check_own_saver(self) -> Self:
        if self.path is None and self.backend in ("custom", "mongo"):
            raise ValueError(
                f"backend {self.backend!r} needs path, naming a function that opens it"
            )
        if self.path is not None and self.serde is not None:
            raise ValueError("serde cannot apply to the saver in path, so set it there")
        return self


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


class HeaderRules(_Protective):
    """Which request headers are passed on. `*` in a pattern stands for any characters."""

    includes: list[str] | None = None
    excludes: list[str] = []
    # The Agent Server's documentation has also used these spellings.
    include: list[str] | None = None
    exclude: list[str] = []

    @model_validator(mode="after")
    def _merge_spellings(self) -> Self:
        if self.include is not None:
            self.includes = [*(self.includes or ()), *self.include]
        self.excludes = self.excludes + self.exclude
        return self

    def passes(self, name: str) -> bool:
        """Tell whether a header, named in lower case, is passed on."""
        includes = self.includes or []
        if name in _CREDENTIAL_HEADERS and name not in map(str.lower, includes):
            return False
        return _matches_any(name, includes) and not _matches_any(name, self.excludes)

    def select(self, headers: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
        """Return those of an ASGI request's headers that are passed on."""
        decoded = ((name.decode("latin-1"), value.decode("latin-1")) for name, value in headers)
        return {name: value for name, value in decoded if self.passes(name)}


def _matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern.lower()) for pattern in patterns)


class _ConfigurableHeaders(HeaderRules):
    def passes(self, name: str) -> bool:
        """Without `includes`, pass each `x-` header that does not look like a credential."""
        if self.includes is not None:
            return super().passes(name)
        # What is passed on is stored with the run, for as long as its thread exists.
        is_secret = name in _CREDENTIAL_HEADERS or _SECRET_WORDS.search(name)
        return name.startswith("x-") and not is_secret and not _matches_any(name, self.excludes)

    def omit(self, configurable: dict[str, Any]) -> dict[str, Any]:
        """Return a run's settings without its request's headers, which may be credentials.

        Use it wherever the settings are reused for a request that may be another person's.
        """
        return {key: value for key, value in configurable.items() if not self.passes(key)}


class Http(_Section):
    """The routes that are served, and how requests reach them."""

    app: str | None = None
    middleware_order: Literal["auth_first", "middleware_first"] = "middleware_first"
    enable_custom_route_auth: bool = False
    mount_prefix: Annotated[str, Field(pattern=r"^[\w./~-]*$")] = ""
    configurable_headers: _ConfigurableHeaders = _ConfigurableHeaders()
    logging_headers: HeaderRules = HeaderRules()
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

    @field_validator("mount_prefix")
    @classmethod
    def _with_leading_slash(cls, prefix: str) -> str:
        return f"/{prefix.strip('/')}".rstrip("/")

    @property
    def disabled(self) -> set[str]:
        """The `X` of each `disable_X` that is set."""
        flags = (name for name, value in self if name.startswith("disable_") and value)
        return {name.removeprefix("disable_") for name in flags}


class _WebhookUrls(_Protective):
    allowed_domains: list[str] = []
    allowed_ports: list[int] | None = None
    require_https: bool = False
    max_url_length: Annotated[int, Field(ge=1)] | None = None
    disable_loopback: bool = False


class WebhookPolicy(_Protective):
    """Where webhooks may go, and the headers that they carry."""

    url: _WebhookUrls = _WebhookUrls()
    headers: dict[str, str] = {}
    env_prefix: str = ""


class Config(_Section):
    """A whole `langgraph.json`."""

    graphs: dict[str, GraphSource] = Field(min_length=1)
    dependencies: list[str] = []
    env: str | dict[str, str | int | float] | None = None
    store: _Store = _Store()
    checkpointer: _Checkpointer = _Checkpointer()
    auth: _Auth = _Auth()
    encryption: _Handlers | None = None
    priority: _Handlers | None = None
    http: Http = Http()
    webhooks: WebhookPolicy = WebhookPolicy()

    def _unknown(self) -> list[str]:
        return [key for key in super()._unknown() if key not in IMAGE_KEYS and key != "$schema"]
