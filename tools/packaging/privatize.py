"""Gives shared libraries private copies of what they link.

A process has one library for each name, and one definition for each symbol. So a copy of Abseil,
protobuf or libstdc++ can stand beside another only if its file and its symbols are renamed.
"""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

PREFIX = "memplan_private_"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _defined_symbols(libraries: Sequence[Path]) -> set[str]:
    lines = output_of("nm", "--dynamic", "--defined-only", *libraries).splitlines()
    rows = [row for row in map(str.split, lines) if len(row) == 3]
    # The absolute ones name symbol versions.
    return {name.partition("@")[0] for _, kind, name in rows if kind != "A"}


def privatize(libraries: Sequence[Path], dependencies: Sequence[Path]) -> None:
    """Rewrites them all in place. The dependencies are in one folder."""
    renamed = {path.name: f"lib{PREFIX}{path.name.removeprefix('lib')}" for path in dependencies}
    replacing = [word for pair in renamed.items() for word in ("--replace-needed", *pair)]
    with tempfile.NamedTemporaryFile("w") as symbols:
        symbols.writelines(f"{name} {PREFIX}{name}\n" for name in _defined_symbols(dependencies))
        symbols.flush()
        for path in *libraries, *dependencies:
            output_of("patchelf", "--rename-dynamic-symbols", symbols.name, path)
            output_of("patchelf", *replacing, path)
            search = Path("$ORIGIN", os.path.relpath(dependencies[0].parent, path.parent))
            output_of("patchelf", "--force-rpath", "--set-rpath", search, path)
    for path in dependencies:
        output_of("patchelf", "--set-soname", renamed[path.name], path)
        path.rename(path.with_name(renamed[path.name]))
