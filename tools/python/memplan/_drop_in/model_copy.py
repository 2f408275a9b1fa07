"""The model as it was when the session was made.

A session compiles, and opens stock ONNX Runtime, long after that. By then the model's files may
have been replaced or removed, so both use a copy in the cache.
"""

import contextlib
import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

from .._executable import MemplanError, run_executable
from .cache import Entry, create_file
from .unplanned import UnplannedError, unplanned_on_failure


def _describe(model: Path) -> list[dict[str, Any]]:
    """The name, size and checksum of its file, and of each one of external data."""
    return list(json.loads(run_executable(["files", "--checksums", str(model)])[0]))


class Source:
    """A path or bytes, and what its files hold now. Raises MemplanError if it is no ONNX model."""

    def __init__(self, model: str | bytes) -> None:
        self.model = model if isinstance(model, bytes) else Path(model).absolute()
        if isinstance(self.model, Path):
            self._as_described = self.model.stat()
            self.files = _describe(self.model)
        else:
            digest = hashlib.sha256(self.model).hexdigest()
            self.files = [{"name": "model.onnx", "bytes": len(self.model), "sha256": digest}]
        self.bytes = sum(file["bytes"] for file in self.files)

    def has_been_replaced(self) -> bool:
        if isinstance(self.model, bytes):
            return False
        now, then = self.model.stat(), self._as_described
        return not os.path.samestat(now, then) or now.st_ctime_ns != then.st_ctime_ns

    def is_at(self, path: Path) -> bool:
        with contextlib.suppress(UnplannedError), unplanned_on_failure():
            if isinstance(self.model, Path):
                return _describe(path) == self.files
            return path.read_bytes() == self.model
        return False

    def copy_to(self, folder: Path) -> None:
        for file in self.files:
            target = folder / file["name"]
            target.parent.mkdir(0o700, parents=True, exist_ok=True)
            with create_file(target) as copy:
                if isinstance(self.model, bytes):
                    copy.write(self.model)
                else:
                    shutil.copyfile(self.model.parent / file["name"], target)


class ModelCopy:
    def __init__(self, source: Source, entry: Entry) -> None:
        self._source, self._entry = source, entry
        self._folder = entry.folder / "model"
        self.path: Path = self._folder / source.files[0]["name"]
        if not self._has_all_files():
            with entry.writing() as work:
                if not self._has_all_files():
                    self._make(work)
            entry.trim_cache()

    def _has_all_files(self) -> bool:
        paths = {self._folder / file["name"]: file["bytes"] for file in self._source.files}
        return all(path.is_file() and path.stat().st_size == size for path, size in paths.items())

    def _make(self, work: Path) -> None:
        self._source.copy_to(work / "model")
        if not self._source.is_at(work / "model" / self.path.name):
            raise MemplanError(f"{self.name()} has changed since the session was made")
        shutil.rmtree(self._folder, ignore_errors=True)
        (work / "model").rename(self._folder)
        with create_file(self._entry.folder / "source") as label:
            label.write(os.fsencode(self.name()))

    def name(self) -> str:
        model = self._source.model
        return str(model) if isinstance(model, Path) else "a model in memory"

    def checked_path(self, work: Path) -> str:
        """For a writer of the entry. A copy that is damaged is made again."""
        if not self._source.is_at(self.path):
            self._make(work)
        return str(self.path)

    def for_stock(self) -> str | bytes:
        model = self._source.model
        if isinstance(model, bytes):
            return model
        for path in (self.path, model):
            if self._source.is_at(path):
                return str(path)
        raise MemplanError(
            f"{model} has changed since the session was made, and its copy in {self._folder} is "
            "gone or damaged; make a new session"
        )
