"""The command that prepares a project for containers: `dockerfile`."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from stepgraph.cli.failures import Failure


def dockerfile(
    config: Annotated[Path, typer.Option(dir_okay=False, help="The project's config.")] = Path(
        "langgraph.json"
    ),
    output: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="By default, the folder deploy beside the config."),
    ] = None,
    compose: Annotated[
        bool, typer.Option("--compose", help="Add a Compose file: Postgres, a server and workers.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
) -> None:
    """Write a Dockerfile for a project, with the files that it needs."""
    try:
        from stepgraph.server.image import Recipe, deployment_files
    except ModuleNotFoundError as error:
        raise Failure(f"{error}. This command needs stepgraph's extra 'server'.") from None

    recipe = Recipe.read(config, output or config.parent / "deploy")
    files = deployment_files(recipe, with_compose=compose)
    differing = [
        path for path, data in files.items() if path.exists() and path.read_bytes() != data
    ]
    if differing and not force:
        names = ", ".join(map(os.path.relpath, differing))
        raise Failure(f"Nothing was written, as it would replace {names}. To do so, add --force.")
    recipe.output.mkdir(parents=True, exist_ok=True)
    for path, data in files.items():
        path.write_bytes(data)
        typer.echo(f"Wrote {os.path.relpath(path)}")
    if recipe.not_applied:
        typer.echo(f"These keys have no effect here: {', '.join(recipe.not_applied)}", err=True)
    if compose:
        command = ["compose", "--file", os.path.relpath(recipe.output / "compose.yaml"), "up"]
        command.append("--build")
    else:
        command = ["build", "--file", os.path.relpath(recipe.output / "Dockerfile")]
        if recipe.pip_config is not None:
            command += ["--secret", f"id=pip_config,src={os.path.relpath(recipe.pip_config)}"]
        command += ["--tag", "agent", os.path.relpath(recipe.context)]
    typer.echo(f"Next: {shlex.join(['docker', *command])}")
