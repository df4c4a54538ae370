"""The Compose file: Postgres, a server that only answers requests, and workers."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, Final

from stepgraph.server.image.dockerfile import PIP_SECRET, PORT, start_command
from stepgraph.server.image.recipe import Recipe

_COMPOSE: Final = """\
# Written by `stepgraph dockerfile --compose`. To change it, change the config and run that again.
name: {name}

x-agent: &agent
  build:
    context: {context}
    dockerfile: {dockerfile}
    secrets: {build_secrets}
  env_file: {env_files}
  environment:
    STEPGRAPH_DB: postgresql://agent@postgres/agent
    PGPASSWORD: ${{POSTGRES_PASSWORD:?choose a password for the database}}
{variables}\
  depends_on:
    postgres:
      condition: service_healthy
  init: true
  restart: unless-stopped
  # Longer than the 25 seconds that running steps get to finish.
  stop_grace_period: 35s

services:
  postgres:
    image: pgvector/pgvector:pg17
    # Each stepgraph process opens up to about 30 connections.
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: agent
      POSTGRES_PASSWORD: ${{POSTGRES_PASSWORD:?choose a password for the database}}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which Postgres does not listen on until it has made its database.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, agent]
      interval: 2s
      retries: 30
    restart: unless-stopped

  server:
    <<: *agent
    command: {serve}
    # Only this machine can connect. Put a proxy with TLS in front of it.
    ports:
      - 127.0.0.1:{port}:{port}

  worker:
    <<: *agent
    command: {worker}
    deploy:
      replicas: 2

volumes:
  postgres:
{secrets}"""

_KEYS: Final = "STEPGRAPH_API_KEYS"


def compose_file(recipe: Recipe) -> str:
    """Return `compose.yaml`."""
    project, pip_config = recipe.project, recipe.pip_config
    from_config = project.environment()
    inline = {} if project.env_file else from_config
    variables = {
        _literal(name): _literal(value)
        for name, value in inline.items()
        if name not in ("STEPGRAPH_DB", "PGPASSWORD")
    }
    if _KEYS not in from_config:
        need = "-" if project.config.auth.path else "?choose a key for clients to send"
        variables[_KEYS] = f"${{{_KEYS}:{need}}}"
    secrets = pip_config and {PIP_SECRET: {"file": _relative(recipe, pip_config)}}
    env_files = [project.env_file] if project.env_file else []
    return _COMPOSE.format(
        name=_literal(_project_name(project.root)),
        context=_literal(_relative(recipe, recipe.context)),
        dockerfile=_literal(str(recipe.in_context(recipe.output / "Dockerfile"))),
        build_secrets=_literal(list(secrets or ())),
        env_files=_literal([{"path": _relative(recipe, x), "required": False} for x in env_files]),
        variables="".join(f"    {name}: {value}\n" for name, value in variables.items()),
        serve=_literal([*start_command(recipe, "serve"), "--jobs", "0"]),
        worker=_literal(start_command(recipe, "worker")),
        port=PORT,
        secrets=f"\nsecrets: {_literal(secrets)}\n" if secrets else "",
    )


def _literal(value: Any) -> str:
    """Return a value as YAML in which Compose substitutes no variables."""
    return json.dumps(value, ensure_ascii=False).replace("$", "$$")


def _relative(recipe: Recipe, path: Path) -> str:
    return Path(os.path.relpath(path, recipe.output)).as_posix()


def _project_name(root: Path) -> str:
    """Name it for the project. By the folder of this file, all projects would share a database."""
    letters = (each if each.isascii() and each.isalnum() else "-" for each in root.name.lower())
    return "".join(letters).strip("-") or "agent"
