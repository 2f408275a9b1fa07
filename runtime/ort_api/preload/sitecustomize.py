"""`memplan exec` puts this folder on PYTHONPATH, so every Python runs this when it starts.

It imports nothing that Python has not, and waits for the program to import onnxruntime.
"""

# ruff: noqa: PTH100, PTH120

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would cost every process its time.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))


def _find(name: str, folders: "list[str]") -> "ModuleSpec | None":
    from importlib.machinery import PathFinder

    return PathFinder.find_spec(name, folders)


def _run(spec: "ModuleSpec") -> None:
    from importlib.util import module_from_spec

    module = sys.modules[spec.name] = module_from_spec(spec)
    if spec.loader is not None:
        spec.loader.exec_module(module)


def _install() -> None:
    """The program's Python need not have memplan, so it gets the one that this file came with."""
    if sys.version_info < (3, 10):  # noqa: UP036
        print(
            "memplan: stock ONNX Runtime serves this Python, which is older than 3.10",
            file=sys.stderr,
        )
        return
    in_an_archive, in_a_wheel = f"{_HERE}/../python", f"{_HERE}/../../../.."
    spec = _find("memplan", [os.path.abspath(in_an_archive), os.path.abspath(in_a_wheel)])
    if "memplan" not in sys.modules and spec is not None:
        _run(spec)
    if "memplan" in sys.modules:
        sys.modules["memplan"].install()


class _Watcher:
    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name != "onnxruntime":
            return None
        found = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, found), None)
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def load_and_install(module: "ModuleType") -> None:
                load(module)
                if module.__name__ == name:
                    _install()

            spec.loader.exec_module = load_and_install  # type: ignore[method-assign]
        return spec


if os.environ.get("MEMPLAN") != "off":
    sys.meta_path.insert(0, _Watcher())
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
if _hidden := _find("sitecustomize", sys.path):
    _run(_hidden)
