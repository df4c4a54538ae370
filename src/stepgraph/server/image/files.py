"""The set of files that `stepgraph dockerfile` writes."""

from __future__ import annotations

import json
from pathlib import Path

from stepgraph.server.image import dockerfile
from stepgraph.server.image.compose import compose_file
from stepgraph.server.image.recipe import Recipe
from stepgraph.server.image.wheel import wheel_bytes, wheel_name


def deployment_files(recipe: Recipe, *, with_compose: bool) -> dict[Path, bytes]:
    """Return each file's path and content."""
    texts = {
        "Dockerfile": dockerfile.dockerfile(recipe),
        "Dockerfile.dockerignore": dockerfile.ignore_file(recipe),
        dockerfile.REQUIREMENTS: dockerfile.requirements(recipe),
        dockerfile.IMAGE_CONFIG: json.dumps(recipe.config, indent=2) + "\n",
    }
    if with_compose:
        texts["compose.yaml"] = compose_file(recipe)
    files = {recipe.output / name: text.encode() for name, text in texts.items()}
    return files | {recipe.output / wheel_name(): wheel_bytes()}
