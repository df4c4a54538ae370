"""What to serve: a `langgraph.json`, or graphs named on the command line."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from pydantic import ValidationError

from stepgraph.loading import load_object
from stepgraph.server.config import Config, GraphSource
from stepgraph.server.errors import SetupError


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
            faults = "; ".join(
                f"{'.'.join(map(str, each['loc'])) or 'top'}: {each['msg']}"
                for each in error.errors()
            ).replace("Value error, ", "")
            raise SetupError(f"{path}: {faults}{'' if faults.endswith('?') else '.'}") from None
        except ValueError as error:
            raise SetupError(f"{path} is not JSON: {error}.") from None
        return cls(config, path.resolve().parent)

    @classmethod
    def from_specs(cls, specs: Sequence[str]) -> Project:
        """Serve each `FILE.py:NAME` under its `NAME`, with the folder's `.env` if it has one."""
        graphs: dict[str, GraphSource] = {}
        for spec in specs:
            name = Path(spec.rpartition(":")[2]).name.removesuffix(".py")
            if name in graphs:
                raise SetupError(f"Two graphs are named {name!r}. Name them in a langgraph.json.")
            graphs[name] = GraphSource(path=spec)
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

    def load(self, spec: str) -> Any:
        """Import the object that a `FILE.py:NAME` or `module:NAME` in the config names."""
        return load_object(spec, root=self.root)

    def import_folders(self) -> list[str]:
        """Return the folders among the dependencies. Packages are the user's to install."""
        folders = [self.root / each for each in self.config.dependencies if each.startswith(".")]
        folders = folders or [self.root]  # As with `source`, which names no dependencies.
        return [str(at.resolve()) for each in folders for at in (each, each / "src") if at.is_dir()]
