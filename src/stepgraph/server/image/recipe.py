"""What goes into a project's image, read from its config and the folders that it names."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, Field, ValidationError

from stepgraph.server.errors import SetupError
from stepgraph.server.project import Project

APP: Final = PurePosixPath("/app")  # Where the build context is in the image.

_Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]
_URL_WITH_LOGIN: Final = re.compile(r"https?://[^/\s]*@")
# Paths are written into a Dockerfile, an ignore file and a shell command, each with its own syntax.
_UNSAFE_IN_PATHS: Final = re.compile(r"""[\x00-\x1f"'`$\\*?\[\]#]""")


class _UvSource(BaseModel):
    kind: Literal["uv"]
    root: _Line = "."
    package: Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*$")] | None = None


class BuildKeys(BaseModel):
    """The keys of `langgraph.json` that say how to build an image."""

    python_version: Annotated[str, Field(pattern=r"^3\.(1[1-9]|[2-9][0-9])(\.[0-9]+)?$")] = "3.11"
    dependencies: list[_Line] = []
    dockerfile_lines: list[str] = []
    pip_config_file: _Line | None = None
    pip_installer: Literal["auto", "pip", "uv"] = "auto"
    source: _UvSource | None = None


# These choose among LangGraph's images. Ours is always built on the official Python image.
_NOT_APPLIED: Final = ("base_image", "image_distro", "api_version", "node_version")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that the generated files depend on.

    Attributes:
        output: The folder that the files go to.
        context: The build context: the nearest folder that holds everything that the image needs.
        config: The config as the image has it, which is without `env`.
        folders: The local dependencies, but for the one that `locked` installs.
        locked: The folder whose `uv.lock` is installed, if there is one.
        not_applied: The keys of the config that have no effect on this image.
    """

    project: Project
    config_file: Path
    output: Path
    context: Path
    config: dict[str, Any]
    keys: BuildKeys
    packages: list[str]
    folders: list[Path]
    locked: Path | None
    uses_uv: bool
    pip_config: Path | None
    not_applied: list[str]

    @classmethod
    def read(cls, config_file: Path, output: Path) -> Recipe:
        """Read a `langgraph.json`, and refuse what could not be built."""
        project = Project.from_file(config_file)
        root, output = project.root, output.resolve()
        # In lower case, as the server reads them.
        given = {key.lower(): value for key, value in json.loads(config_file.read_bytes()).items()}
        keys = _build_keys(config_file, given)
        packages = [each for each in keys.dependencies if not each.startswith(".")]
        if any(map(_URL_WITH_LOGIN.search, packages)):
            raise SetupError(
                f"{config_file}: a URL in dependencies has a login, which would stay in the image. "
                "Name the package, and put the index and its login in a pip_config_file."
            )
        folders = [(root / each).resolve() for each in keys.dependencies if each.startswith(".")]
        locked = (root / keys.source.root).resolve() if keys.source else None
        if locked is None and root in folders and (root / "uv.lock").is_file():
            locked = root
        pip_config = (root / keys.pip_config_file).resolve() if keys.pip_config_file else None
        needed = [*folders, *([locked / "uv.lock"] if locked else []), *filter(None, [pip_config])]
        if missing := [each for each in needed if not each.exists()]:
            raise SetupError(f"{config_file} needs {missing[0]}, which does not exist.")
        context = Path(os.path.commonpath([root, locked or root, *folders]))
        if output in (root, locked, *folders) or context not in output.parents:
            raise SetupError(f"The output must be a folder of its own inside {context}.")
        uses_uv = locked is not None or keys.pip_installer == "uv"
        not_applied = [key for key in _NOT_APPLIED if given.get(key)]
        return cls(
            project=project,
            config_file=root / config_file.name,
            output=output,
            context=context,
            config={key: value for key, value in given.items() if key != "env"},
            keys=keys,
            packages=packages,
            folders=[each for each in folders if each != locked],
            locked=locked,
            uses_uv=uses_uv,
            pip_config=pip_config,
            not_applied=not_applied + (["pip_config_file"] if uses_uv and pip_config else []),
        )

    def in_context(self, path: Path) -> PurePosixPath:
        """Return a path as it is relative to the build context."""
        relative = PurePosixPath(path.relative_to(self.context).as_posix())
        if found := _UNSAFE_IN_PATHS.search(str(relative)):
            raise SetupError(f"A Dockerfile cannot name {path}, because of the {found[0]!r} in it.")
        return relative

    def in_image(self, path: Path) -> str:
        """Return where a file of the build context is in the image."""
        return str(APP / self.in_context(path))


def _build_keys(config_file: Path, given: dict[str, Any]) -> BuildKeys:
    try:
        return BuildKeys.model_validate({k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        why = 'give 3.11 or later, as in "3.12"' if key == "python_version" else first["msg"]
        raise SetupError(f"{config_file}: {key}: {why}.") from None
