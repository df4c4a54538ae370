"""The Dockerfile, the list of what it installs, and the list of what it must not copy."""

from __future__ import annotations

import json
import shlex
import tomllib
from pathlib import Path
from typing import Final

from stepgraph.server.errors import SetupError
from stepgraph.server.image.recipe import APP, Recipe
from stepgraph.server.image.wheel import wheel_name

PORT: Final = 2024
REQUIREMENTS: Final = "requirements.txt"
IMAGE_CONFIG: Final = "image-config.json"
PIP_SECRET: Final = "pip_config"

_NEVER_COPIED: Final = (
    "**/.env",
    "**/.env.*",
    "**/*.env",
    "**/.netrc",
    "**/.git",
    "**/.venv",
    "**/venv",
    "**/node_modules",
    "**/__pycache__",
    "**/.stepgraph",
    "**/.langgraph_api",
)

_DOCKERFILE: Final = """\
# Written by `stepgraph dockerfile`. To change it, change the config and run that again.
FROM python:{python_version}-slim

ENV PATH="/opt/venv/bin:$PATH" \\
    VIRTUAL_ENV=/opt/venv \\
    PYTHONUNBUFFERED=1
RUN python -m venv /opt/venv \\
    && useradd --no-log-init --uid 10001 --create-home agent \\
    && install -d -o agent -g agent /data
{preparation}
COPY --chown=agent:agent . {app}
# The image's config has no `env`. Set those variables when you start the container.
COPY {copy_config}
WORKDIR {workdir}
RUN {install}

USER 10001
ENV STEPGRAPH_DB=/data/state.db
VOLUME /data
EXPOSE {port}
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \\
    CMD {health_check}
# No shell stands between Docker and the server, so SIGTERM reaches it and its runs are drained.
STOPSIGNAL SIGTERM
CMD {command}
"""

_INSTALL_GIT: Final = """\
# hadolint ignore=DL3008
RUN apt-get update \\
    && apt-get install --yes --no-install-recommends git \\
    && rm -rf /var/lib/apt/lists/*"""


def start_command(recipe: Recipe, role: str) -> list[str]:
    """Return the command of a container that is a `serve` or a `worker`."""
    config = ["--config", recipe.in_image(recipe.config_file)]
    host = ["--host", "0.0.0.0"] if role == "serve" else []
    return ["stepgraph", role, *config, *host, "--port", str(PORT)]


def dockerfile(recipe: Recipe) -> str:
    """Return the Dockerfile."""
    preparation = [*([_INSTALL_GIT] if _needs_git(recipe) else []), *recipe.keys.dockerfile_lines]
    copied = [str(recipe.in_context(recipe.output / IMAGE_CONFIG))]
    probe = (
        "import http.client, sys; "
        f"c = http.client.HTTPConnection('127.0.0.1', {PORT}); c.request('GET', '/ok'); "
        "sys.exit(c.getresponse().status != 200)"
    )
    return _DOCKERFILE.format(
        python_version=recipe.keys.python_version,
        preparation="".join(f"{line}\n" for line in preparation),
        app=APP,
        copy_config=_json(["--chown=agent:agent"], [*copied, recipe.in_image(recipe.config_file)]),
        workdir=recipe.in_image(recipe.project.root),
        install=_install(recipe),
        port=PORT,
        health_check=_json([], ["python", "-c", probe]),
        command=_json([], start_command(recipe, "serve")),
    )


def _json(flags: list[str], words: list[str]) -> str:
    return " ".join([*flags, json.dumps(words, ensure_ascii=False)])


def _install(recipe: Recipe) -> str:
    installers = ["pip", "uv"] if recipe.uses_uv else ["pip"]
    mounts = [f"--mount=type=cache,target=/root/.cache/{each}" for each in installers]
    if recipe.pip_config is not None:
        mounts.append(f"--mount=type=secret,id={PIP_SECRET},target=/etc/pip.conf,required=true")
    wanted = f"--requirement {shlex.quote(recipe.in_image(recipe.output / REQUIREMENTS))}"
    steps = [f"pip install {wanted}"]
    if recipe.uses_uv:
        steps = ["export UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy", "pip install 'uv>=0.8'"]
        if recipe.locked is not None:
            # A member of a workspace is found from its own folder, unless the config names one.
            package = recipe.keys.source and recipe.keys.source.package
            is_member = not package and recipe.project.root.is_relative_to(recipe.locked)
            folder = recipe.in_image(recipe.project.root if is_member else recipe.locked)
            sync = ["uv", "sync", "--active", "--frozen", "--inexact", "--no-dev"]
            sync += ["--python", "/opt/venv/bin/python", "--project", folder]
            steps.append(shlex.join(sync + (["--package", package] if package else [])))
            # Adding the server must fail rather than replace a version that is locked.
            steps.append("uv pip freeze --exclude-editable > /tmp/locked.txt")
            wanted += " --constraint /tmp/locked.txt"
        steps.append(f"uv pip install {wanted}")
    return " \\\n    ".join([*mounts, " \\\n    && ".join(steps)])


def requirements(recipe: Recipe) -> str:
    """Return what the image installs, besides a lock file's packages."""
    lines = [
        f"stepgraph[all] @ {_file_url(recipe, recipe.output / wheel_name())}",
        *recipe.packages,
    ]
    for folder in recipe.folders:
        if (folder / REQUIREMENTS).is_file():
            lines.append(f"--requirement {_file_url(recipe, folder / REQUIREMENTS)}")
        # Any other folder needs no installing: the server puts it on the import path.
        if _is_package(folder):
            lines.append(f"--editable {_file_url(recipe, folder)}")
    return "".join(f"{line}\n" for line in lines)


def _file_url(recipe: Recipe, path: Path) -> str:
    return (APP / recipe.in_context(path)).as_uri()


def _is_package(folder: Path) -> bool:
    if (folder / "setup.py").is_file():
        return True
    if not (pyproject := folder / "pyproject.toml").is_file():
        return False
    try:
        tables = tomllib.loads(pyproject.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise SetupError(f"{pyproject} is not TOML: {error}.") from None
    return "project" in tables or "build-system" in tables  # It may only configure tools.


def _needs_git(recipe: Recipe) -> bool:
    lists = [
        folder / name for folder in recipe.folders for name in (REQUIREMENTS, "pyproject.toml")
    ]
    lists += [recipe.locked / "uv.lock"] if recipe.locked else []
    texts = [*map(str.encode, recipe.packages), *(x.read_bytes() for x in lists if x.is_file())]
    return any(b"git+" in text or b"{ git = " in text for text in texts)


def ignore_file(recipe: Recipe) -> str:
    """Return the ignore file. Docker reads it in place of the project's own, so it repeats that."""
    own = recipe.context / ".dockerignore"
    lines = own.read_text(encoding="utf-8-sig").splitlines() if own.is_file() else []
    lines += ["# Secrets and local state stay out of the image.", *_NEVER_COPIED]
    env_file = recipe.project.env_file and recipe.project.env_file.resolve()
    for path in (recipe.config_file, env_file, recipe.pip_config, recipe.output):
        if path is not None and path.is_relative_to(recipe.context):
            lines.append(str(recipe.in_context(path)))
    for name in (REQUIREMENTS, IMAGE_CONFIG, wheel_name()):
        lines.append(f"!{recipe.in_context(recipe.output / name)}")
    return "".join(f"{line}\n" for line in lines)
