"""The commands for researchers: train, reproduce, and the DeepFault authors' own command line."""

from collections.abc import Callable
from typing import Any

from neurofault.cli import deepfault
from neurofault.cli.flags import Parser


def add_commands(command: Callable[[str, str], Parser]) -> None:
    deepfault.add_flags(command("deepfault", "the flags and log lines of the DeepFault authors' tool"))


COMMANDS: dict[str, Callable[[dict[str, Any]], int]] = {"deepfault": deepfault.run}
