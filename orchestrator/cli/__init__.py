"""The `orchestrator` command, and what it prints."""

from orchestrator.cli.commands import app, main

__all__ = ["app", "main"]
