"""The compiled folders of one model, and the Sessions that are open on them.

Each folder is compiled from one request, with ranges that reach far around it. A request goes to
the first folder that takes it. If none does, it is compiled for, and the new folder replaces those
that were made from smaller requests. So most models end with one folder. Another is kept only for
requests of another kind, such as wide pages beside tall ones, or a mask that is broadcast.
"""

import contextlib
import filecmp
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .._executable import BudgetError, MemplanError, run_executable
from .._native import OutOfRangeError
from .._options import CompileOptions, flags_of
from .._session import Session
from .cache import Entry
from .model_copy import ModelCopy
from .requests import Feeds, Shapes, shapes_from_json, shapes_of, write_request
from .settings import Settings
from .unplanned import UnplannedError

_log = logging.getLogger("memplan")

_GIVEN = "plan-0"  # The folder for the user's own dims and state.
_MOST_FOLDERS = 8
_MOST_OPEN_ON_CPU = 3  # On CUDA it is one, since each would hold the weights.
_MOST_COMPILATIONS = 16
_MOST_FAILURES = 3
_SECONDS_OF_A_FAILURE = 24 * 3600  # Its cause may have been a full disk, or a lack of memory.


def _is_outgrown_by(old: Shapes, new: Shapes) -> bool:
    """The first axis is left out, since it is usually the batch, whose rows run a few at a time."""
    before, after = ({name: shape[1:] for name, shape in shapes} for shapes in (old, new))
    return before != after and all(
        len(shape) == len(after.get(name, ())) and all(map(int.__le__, shape, after.get(name, ())))
        for name, shape in before.items()
    )


class Plans:
    """Thread-safe: `_open` is only ever replaced whole, and compiling has the entry's lock."""

    def __init__(
        self, entry: Entry, model: ModelCopy, settings: Settings, compile_options: CompileOptions
    ) -> None:
        self._entry, self._model, self._settings, self._compile_options = (
            entry,
            model,
            settings,
            compile_options,
        )
        self._open: dict[str, Session] = {}  # The latest to serve is first.
        self._process = os.getpid()
        self._refused: dict[Shapes, str] = {}
        self.compilations = 0
        self.given: Session | None = None

    def start(self) -> None:
        """Opens what is likely to serve the first request."""
        if "dims" in self._compile_options or "state" in self._compile_options:
            self.given = self._open_folder(_GIVEN) or self._compile_given()
            self._open = {_GIVEN: self.given}
        elif (names := self._folders()) and (session := self._open_folder(names[0])):
            self._open = {names[0]: session}

    def sessions(self) -> set[Session]:
        return {*self._open.values(), *filter(None, [self.given])}

    def serve(self, run: Callable[[Session], list[Any]], request: Callable[[], Feeds]) -> list[Any]:
        """`request` gives the feeds as arrays, or raises if ONNX Runtime would refuse them."""
        if self._process != os.getpid():  # A child of fork() lacks the Sessions' threads.
            self._process, self._open = os.getpid(), {}
        for name, session in self._candidates(request):
            try:
                outputs = run(session)
            except OutOfRangeError:
                continue
            if name != next(iter(self._open), None):
                others = [pair for pair in self._open.items() if pair[0] != name]
                most = 1 if self._settings.is_cuda else _MOST_OPEN_ON_CPU
                self._open = dict([(name, session), *others][:most])
            return outputs
        raise UnplannedError("the plan that was compiled for it does not take it")

    def _candidates(self, request: Callable[[], Feeds]) -> Iterator[tuple[str, Session]]:
        tried = self._open
        yield from tried.items()
        feeds, names = request(), set(tried)
        if reason := self._refused.get(shapes_of(feeds)):
            raise UnplannedError(reason)
        is_new = False
        while not is_new:
            name, is_new = self._next_folder(names, feeds)
            names.add(name)
            if session := self._open_folder(name):
                yield name, session
        self._remember_failure(shapes_of(feeds), "the plan that was compiled for it failed")

    def _folders(self) -> list[str]:
        """The newest first."""
        found = self._entry.folder.glob("plan-*")
        return sorted((path.name for path in found if not path.suffix), reverse=True)

    def _next_folder(self, tried: set[str], feeds: Feeds) -> tuple[str, bool]:
        """One that has not been tried, and whether it was compiled for these feeds."""
        if untried := [name for name in self._folders() if name not in tried]:
            return untried[0], False
        with self._entry.writing() as work:
            # Another worker may have compiled while this one waited.
            if untried := [name for name in self._folders() if name not in tried]:
                return untried[0], False
            name = self._compile_for(feeds, work)
        self._entry.trim_cache()
        return name, True

    def _open_folder(self, name: str) -> Session | None:
        """A folder that is damaged is removed, so that it will be compiled again."""
        settings = self._settings
        try:
            return Session(
                self._entry.folder / name,
                device=settings.device,
                cuda_options=settings.cuda_options,
                config_entries=settings.config_entries,
            )
        except MemoryError:
            raise
        except MemplanError as error:
            _log.info("%s", error)
            self._remove(name)
            return None

    def _remove(self, name: str) -> None:
        shutil.rmtree(self._entry.folder / name, ignore_errors=True)
        with contextlib.suppress(OSError):
            (self._entry.folder / f"{name}.request").unlink()

    def _compile(self, work: Path, options: CompileOptions) -> Path:
        settings, folder = self._settings, work / "compiled"
        flags = flags_of(CompileOptions, {**settings.for_compiling(), **options}, str(work))
        model = self._model.checked_path(work)
        command = ["compile", model, "-o", str(folder), "--find-ranges", "--json", *flags]
        try:
            _, warned = run_executable(command, is_private=True)
        except MemplanError as error:
            error.args = (str(error).replace(model, self._model.name()),)
            raise
        for warning in warned:
            _log.info("%s", warning)
        self._share_weights(folder)
        self.compilations += 1
        return folder

    def _share_weights(self, folder: Path) -> None:
        """Folders often have the same weights, which then take disk and memory only once."""
        (own,) = folder.glob("weights-*")
        for other in self._entry.folder.glob(f"plan-*/{own.name}"):
            with contextlib.suppress(OSError):
                if filecmp.cmp(own, other, shallow=False):
                    os.link(other, folder.with_name("link"))
                    folder.with_name("link").replace(own)
                    return

    def _compile_given(self) -> Session:
        with self._entry.writing() as work:
            if not (self._entry.folder / _GIVEN).exists():
                self._compile(work, self._compile_options).rename(self._entry.folder / _GIVEN)
        self._entry.trim_cache()
        if session := self._open_folder(_GIVEN):
            return session
        raise MemplanError("the folder that was just compiled cannot be opened")

    def _compile_within_memory(self, work: Path) -> Path:
        """A request that cannot fit would take still more of stock ONNX Runtime."""
        request = CompileOptions(data=work / "request")
        try:
            return self._compile(work, {**request, "memory": self._compile_options.get("memory")})
        except BudgetError as error:
            _log.warning("a request is served with more than `memory`, since %s", error)
            return self._compile(work, request)

    def _compile_for(self, feeds: Feeds, work: Path) -> str:
        shapes = shapes_of(feeds)
        outgrown = [
            name
            for name in self._folders()
            if (old := self._entry.read_list(f"{name}.request"))
            and _is_outgrown_by(shapes_from_json(old), shapes)
        ]
        self._check_worth_compiling(shapes, len(self._folders()) - len(outgrown))
        _log.info("compiling for %s", dict(shapes))
        write_request(feeds, work / "request")
        try:
            folder = self._compile_within_memory(work)
        except MemplanError as error:
            reason = str(error)
            raise UnplannedError(reason, lambda: self._remember_failure(shapes, reason)) from None
        name = f"plan-{time.time_ns()}"
        self._entry.write(f"{name}.request", json.dumps(shapes).encode(), work)
        folder.rename(self._entry.folder / name)
        self._open = {kept: own for kept, own in self._open.items() if kept not in outgrown}
        for replaced in outgrown:
            self._remove(replaced)
        return name

    def _check_worth_compiling(self, shapes: Shapes, folders: int) -> None:
        failures = {
            shapes_from_json(failed): reason
            for when, failed, reason in self._entry.read_list("failures")
            if time.time() - when < _SECONDS_OF_A_FAILURE
        }
        if shapes in failures or len(failures) >= _MOST_FAILURES:
            raise UnplannedError(failures.get(shapes) or [*failures.values()][-1])
        if folders >= _MOST_FOLDERS or self.compilations >= _MOST_COMPILATIONS:
            raise UnplannedError("the model has been compiled for too many kinds of request")

    def _remember_failure(self, shapes: Shapes, reason: str) -> None:
        self._refused[shapes] = reason
        self._entry.append("failures", (time.time(), shapes, reason), _MOST_FAILURES)
