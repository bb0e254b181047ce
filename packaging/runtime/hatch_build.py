"""Adds the package, which lies two folders up in a clone and beside this file in an sdist.

A symbolic link would do the same, but Git on Windows checks it out as a text file.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class AddPackage(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        parent = here if (here / "PKG-INFO").exists() else here.parents[1]
        build_data["force_include"][str(parent / "clinsim")] = "clinsim"
