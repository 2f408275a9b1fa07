"""Mapped weights, and what becomes of a Session when their file is written. Plans and folders are alike."""

import contextlib
import ctypes
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import memplan
import numpy as np
import onnx
import pytest
from support.serving import assert_same, floats, private_bytes
from support.workspace import parse

pytestmark = [pytest.mark.in_process, pytest.mark.unsanitized]

MIB = 1 << 20
FEEDS = {"ids": np.arange(0, 8192, 3)}


class Served:
    """A model with 32 MiB of weights in `file`, of which `backup` is a copy."""

    def __init__(self, ws, kind):
        table, self.kind, self.ws = floats(8192, 1024), kind, ws
        model = parse(
            "(int64[2731] ids) => (float[2731] y) { rows = Gather(table, ids)  y = ReduceMax<keepdims = 0>(rows, last) }",
            table=table,
            last=[1],
        )
        onnx.save(model, ws.model, save_as_external_data=kind == "external", location="weights")
        self.expected = [table[FEEDS["ids"]].max(1)]
        self.file = ws.folder / "weights" if kind == "external" else ws.model
        if kind == "folder":
            memplan.compile(ws.model, ws.folder / "compiled", threads=1)
            (self.file,) = ws.folder.glob("compiled/weights-*")
        self.backup = shutil.copyfile(self.file, ws.folder / "backup")

    def open(self):
        if self.kind == "folder":
            self.session = memplan.Session(self.ws.folder / "compiled")
        else:
            self.session = memplan.Session(self.ws.model, memplan.plan(self.ws.model), 1)
        return self

    def check(self):
        assert_same(self.session.run(None, FEEDS), self.expected)

    def write_others(self):
        self.file.write_bytes(bytes(self.backup.stat().st_size))

    def is_mapped_whole(self):
        lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        spans = [line[0].split("-") for line in lines if line[-1] == str(self.file)]
        # A folder's file is mapped by ONNX Runtime, and once more to tell its mappings.
        return (
            sum(int(end, 16) - int(start, 16) for start, end in spans)
            >= (64 if self.kind == "folder" else 32) * MIB
        )

    def lose_lease(self):
        """As Linux ends it after 45 s, if the process is stopped."""
        for link in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(OSError):
                if link.readlink() == self.file:
                    fcntl.fcntl(int(link.name), fcntl.F_SETLEASE, fcntl.F_UNLCK)


@pytest.fixture(params=["embedded", "external", "folder"])
def served(request, ws):
    return Served(ws, request.param)


def test_weights_are_mapped_and_not_copied(served):
    served.open().check()
    served.session.trim()
    before, _first = private_bytes(), served.session
    served.open().check()
    served.session.trim()
    assert private_bytes() - before < 8 * MIB


def test_renaming_another_file_into_place_leaves_the_results_alone(served):
    served.open()
    served.backup.write_bytes(b"other")
    served.backup.replace(served.file)
    served.check()


@pytest.mark.parametrize("write", [Served.write_others, lambda served: os.truncate(served.file, 0)])
def test_writer_waits_until_the_session_has_its_own_copy(served, write):
    first = served.open().session
    served.open()
    write(served)
    served.check()
    served.session = first
    served.check()


@pytest.mark.parametrize("command", [["touch"], ["cp", "backup"]], ids=["touch", "cp"])
def test_same_contents_lose_no_request_and_are_shared_again(served, command):
    served.open()
    for _ in range(2):
        with subprocess.Popen([*command, served.file], cwd=served.ws.folder) as writer:
            while writer.poll() is None:
                served.check()
        served.check()  # It waits for a copy that is being made.
        gives_up = time.monotonic() + 60
        while not served.is_mapped_whole():
            assert time.monotonic() < gives_up
            served.check()
    served.write_others()
    served.check()


def test_file_that_changed_while_its_lease_was_lost_is_an_error_until_it_is_put_back(served):
    served.open().lose_lease()
    times = served.file.stat()
    served.write_others()
    os.utime(served.file, ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(memplan.MemplanError, match=f"{served.file.name} has been written to"):
        served.check()
    shutil.copyfile(served.backup, served.file)
    served.check()


def test_writer_that_had_the_file_mapped_already_changes_nothing(served):
    mapped = np.memmap(served.file, "u1", "r+")
    mapped[:] = mapped.copy()  # Later writes to those pages leave the file's times alone.
    served.open().check()
    mapped[:] = 0
    del mapped
    ends = time.monotonic() + 1.5  # It tries each second to share the file again.
    while time.monotonic() < ends:
        served.check()


def give_up_leases_on_others_files():
    """For the calling thread."""
    version_3, cap_lease = 0x20080522, 28
    header, sets, libc = (
        (ctypes.c_uint32 * 2)(version_3),
        (ctypes.c_uint32 * 6)(),
        ctypes.CDLL(None),
    )
    assert libc.capget(header, sets) == 0
    sets[0] &= ~(1 << cap_lease)
    assert libc.capset(header, sets) == 0


@pytest.mark.skipif(os.getuid() != 0, reason="gives the file to another user")
def test_without_a_lease_a_writer_neither_kills_the_server_nor_changes_a_result(served):
    contents, failures = served.backup.read_bytes(), []
    os.chown(served.file, 65534, 65534)

    def write():
        for _ in range(30):
            served.file.write_bytes(contents)
            time.sleep(0.03)

    def serve():
        give_up_leases_on_others_files()
        served.open()
        served.file.touch()
        served.check()
        writing = threads.submit(write)
        while not writing.done():
            try:
                served.check()
            except memplan.MemplanError as error:
                failures.append(str(error))
        served.check()

    with ThreadPoolExecutor(2) as threads:
        threads.submit(serve).result()
    assert failures
    assert all("written to" in failure for failure in failures)


def test_forked_worker_never_serves_changed_weights_in_silence(served):
    served.open()
    if (worker := os.fork()) == 0:
        is_right = False
        try:
            served.write_others()
            served.check()
        except memplan.MemplanError as error:
            is_right = served.file.name in str(error)
        finally:
            os._exit(not is_right)
    assert os.waitpid(worker, 0)[1] == 0
    served.check()


def test_bus_error_elsewhere_still_ends_the_process(ws):
    Served(ws, "folder")
    program = """import memplan, mmap
session = memplan.Session("compiled")
with open("backup", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    file.truncate(0)
    mapped[0]"""
    assert (
        subprocess.run([sys.executable, "-c", program], cwd=ws.folder).returncode == -signal.SIGBUS
    )
