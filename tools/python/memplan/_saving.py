"""Keeps what Python saves from destroying a model, or the files that it was made from."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from ._executable import MemplanError, PathLike, argument, execute


def _files_of_model(path: PathLike) -> list[Path]:
    """Empty if it is no model."""
    try:
        return [Path(path), *map(Path, json.loads(execute("files", argument(path))))]
    except MemplanError:
        return []


class Sources:
    """A model and other inputs. Those that are not paths have no file to lose."""

    def __init__(self, model: object = None, others: Iterable[object] = ()) -> None:
        self._model = Path(model).absolute() if isinstance(model, str | os.PathLike) else None
        self._others = [Path(x).absolute() for x in others if isinstance(x, str | os.PathLike)]

    def check_output(self, path: PathLike) -> None:
        if not Path(path).is_file():
            return
        files = list(self._others)
        if self._model is not None:
            files += _files_of_model(self._model)
        if any(file.exists() and file.samefile(path) for file in files):
            raise MemplanError(f"{os.fspath(path)}: the output would overwrite an input")
        if _files_of_model(path):
            raise MemplanError(f"{os.fspath(path)}: the output would overwrite an ONNX model")
