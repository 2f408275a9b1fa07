"""Builds the executable and the libraries with ./dev, and puts them in the wheel."""

import platform
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        subprocess.run(["bash", root / "dev", "wheel-bundle"], check=True)
        build_data["force_include"][str(root / "build/wheel-bundle")] = "memplan/_bundle"
        build_data["pure_python"] = False
        # The toolchain builds against glibc 2.34; all else is in the bundle.
        build_data["tag"] = f"py3-none-manylinux_2_34_{platform.machine()}"
