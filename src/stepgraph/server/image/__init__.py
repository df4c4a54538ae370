"""Writes what it takes to build a project's container image, and to run it with Compose."""

from stepgraph.server.image.files import deployment_files as deployment_files
from stepgraph.server.image.recipe import Recipe as Recipe
