from tests.cli.harness import cli, workspace

__all__ = ["cli", "workspace"]
