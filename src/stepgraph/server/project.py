"""What to serve: a `langgraph.json`, or graphs named on the command line."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from stepgraph.server.errors import SetupError


def _letters(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).casefold()


class _Section(BaseModel):
    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, value: Any) -> Any:
        """Read `Auth` as `auth`, and `requireHttps` as `require_https`: ignored, they fail open."""
        if not isinstance(value, dict):
            return value
        known = {_letters(name): name for name in cls.model_fields}
        given: dict[str, str] = {}
        for key in value:
            name = known.get(_letters(key)) or str(key)
            if (first := given.setdefault(name, key)) != key:
                raise ValueError(f"{first!r} and {key!r} are the same key, so keep one")
        return {name: value[key] for name, key in given.items()}

    def ignored(self) -> Iterator[str]:
        """Yield the keys that were given and have no effect."""
        yield from (key for key in self.model_extra or () if key != "$schema")
        for name, value in self:
            if isinstance(value, _Section):
                yield from (f"{name}.{key}" for key in value.ignored())


class _Source(_Section):
    path: str

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class _Graph(_Source):
    description: str | None = None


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


class _Cors(_Section):
    allow_origins: list[str] = []


class _Http(_Section):
    cors: _Cors = _Cors()


class _WebhookUrls(_Section):
    allowed_domains: list[str] = []
    allowed_ports: list[int] | None = None
    require_https: bool = False


class WebhookPolicy(_Section):
    """Where webhooks may go, and the headers that they carry."""

    url: _WebhookUrls = _WebhookUrls()
    headers: dict[str, str] = {}


class Config(_Section):
    """The keys of `langgraph.json` that have an effect."""

    graphs: dict[str, _Graph] = Field(min_length=1)
    dependencies: list[str] = []
    env: str | dict[str, str | int | float] | None = None
    store: _Store = _Store()
    auth: _Source | None = None
    http: _Http = _Http()
    webhooks: WebhookPolicy = WebhookPolicy()


class Project:
    """A config, and the folder that its paths start from."""

    def __init__(self, config: Config, root: Path) -> None:
        self.config = config
        self.root = root

    @classmethod
    def from_file(cls, path: Path) -> Project:
        """Read a `langgraph.json`."""
        try:
            config = Config.model_validate(json.loads(path.read_bytes()))
        except FileNotFoundError:
            raise SetupError(
                f"There is no {path}. Name a config with --config, or a graph as FILE.py:NAME."
            ) from None
        except ValidationError as error:
            faults = (
                f"{'.'.join(map(str, e['loc'])) or 'top'}: {e['msg']}" for e in error.errors()
            )
            raise SetupError(f"{path}: {'; '.join(faults)}.") from None
        except ValueError as error:
            raise SetupError(f"{path} is not JSON: {error}.") from None
        return cls(config, path.resolve().parent)

    @classmethod
    def from_specs(cls, specs: Sequence[str]) -> Project:
        """Serve each `FILE.py:NAME` under its `NAME`, with the folder's `.env` if it has one."""
        graphs: dict[str, _Graph] = {}
        for spec in specs:
            name = Path(spec.rpartition(":")[2]).name.removesuffix(".py")
            if name in graphs:
                raise SetupError(f"Two graphs are named {name!r}. Name them in a langgraph.json.")
            graphs[name] = _Graph(path=spec)
        return cls(
            Config(graphs=graphs, env=".env" if os.path.isfile(".env") else None), Path.cwd()
        )

    @property
    def env_file(self) -> Path | None:
        """The file of environment variables that the config names, which need not exist."""
        return self.root / self.config.env if isinstance(self.config.env, str) else None

    def environment(self) -> dict[str, str]:
        """Return the environment variables that the config sets."""
        if isinstance(self.config.env, dict):
            return {name: str(value) for name, value in self.config.env.items()}
        if self.env_file is None:
            return {}
        try:
            values = dotenv_values(self.env_file, encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise SetupError(f"{self.env_file} is not UTF-8 text. Save it as UTF-8.") from None
        if any("\0" in f"{name}{value}" for name, value in values.items()):
            raise SetupError(f"{self.env_file} holds NUL characters. Save it as UTF-8.")
        return {name: value for name, value in values.items() if value is not None}

    def import_folders(self) -> list[str]:
        """Return the folders among the dependencies. Packages are the user's to install."""
        folders = [self.root / each for each in self.config.dependencies if each.startswith(".")]
        return [str(at.resolve()) for each in folders for at in (each, each / "src") if at.is_dir()]
