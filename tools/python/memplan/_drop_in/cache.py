"""One model's folder in the cache, which any number of processes use at once.

Its name is a digest of all that its contents depend on, so it is never stale. A process holds a
shared lock on the folder while it may need it, which keeps `memplan cache` from removing it.
Writers take turns, work in a folder of their own, and rename the result into place. Everything has
a checksum, and what is missing or damaged is simply made again.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._executable import run_executable

# A checksum follows as a field that protobuf skips, so that a sealed model opens as it is.
_SEAL_TAG, _SEAL_BYTES = b"\xc5\x3e", 6


def cache_folder() -> Path:
    """As `memplan cache` has it."""
    users = os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.getenv("MEMPLAN_CACHE") or f"{users}/memplan").absolute()


def _check_private(folder: Path, others_may: int) -> None:
    """Whoever could write there could change what the model computes."""
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077 & ~others_may:
        raise PermissionError(errno.EPERM, "the folder is not this user's alone", str(folder))


def _hold(folder: Path) -> int:
    """Makes the folder, and locks it. It may be removed while that lock is waited for."""
    while True:
        folder.mkdir(0o700, exist_ok=True)
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as unless_held:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            unless_held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if os.path.samestat(os.fstat(descriptor), folder.stat()):
                unless_held.pop_all()
                return descriptor


def _for_owner(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def create_file(path: Path) -> Any:
    return open(path, "wb", opener=_for_owner)


class Entry:
    """Raises OSError where the cache cannot be used."""

    def __init__(self, cache: Path, key: object) -> None:
        cache.mkdir(0o700, parents=True, exist_ok=True)
        _check_private(cache, others_may=0o075)
        digest = hashlib.blake2b(repr(key).encode(errors="backslashreplace"), digest_size=16)
        self.folder = cache / f"model-{digest.hexdigest()}"
        weakref.finalize(self, os.close, _hold(self.folder))
        _check_private(self.folder, others_may=0)
        with contextlib.suppress(OSError):  # A cache that cannot be written still serves.
            os.utime(self.folder)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """Waits for other threads and processes, and gives an empty folder to work in."""
        for folder in (self.folder.parent, self.folder):  # The user may have removed them.
            folder.mkdir(0o700, exist_ok=True)
        with create_file(self.folder / "lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                for abandoned in self.folder.glob("work-*"):
                    shutil.rmtree(abandoned, ignore_errors=True)
                with tempfile.TemporaryDirectory(prefix="work-", dir=self.folder) as work:
                    yield Path(work)
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # Closing would not do, after a fork().

    def read(self, name: str) -> bytes | None:
        """None if it is missing or damaged."""
        try:
            stored = (self.folder / name).read_bytes()
        except OSError:
            return None
        contents = stored[:-_SEAL_BYTES]
        return contents if contents and _sealed(contents) == stored else None

    def write(self, name: str, contents: bytes, work: Path) -> None:
        with create_file(work / "sealed") as file:
            file.write(_sealed(contents))
        (work / "sealed").replace(self.folder / name)

    def read_list(self, name: str) -> list[Any]:
        return list(json.loads(self.read(name) or "[]"))

    def append(self, name: str, item: object, most: int) -> None:
        """The list only saves time, so it is no error if it cannot be written."""
        with contextlib.suppress(OSError), self.writing() as work:
            self.write(name, json.dumps([*self.read_list(name), item][-most:]).encode(), work)

    def trim_cache(self) -> None:
        run_executable(["cache", "trim"], variables={"MEMPLAN_CACHE": str(self.folder.parent)})


def _sealed(contents: bytes) -> bytes:
    return contents + _SEAL_TAG + zlib.crc32(contents).to_bytes(4, "little")
