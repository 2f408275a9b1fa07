"""A real Triton on the loopback address, and a client of its HTTP interface."""

import contextlib
import http.client
import json
import math
import os
import socket
import struct
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from harness import package_folder

PYTRITON = "nvidia-pytriton==0.7.0"
SECONDS_TO_START = 60
_TYPES = {"BOOL": "bool", "INT32": "int32", "INT64": "int64", "FP32": "float32", "BYTES": "object"}
_NAMES = {own: name for name, own in _TYPES.items()}
_HEADER = "Inference-Header-Content-Length"


class TritonError(Exception):
    pass


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _to_bytes(array: Any) -> bytes:
    if array.dtype != object:
        return bytes(array.tobytes())
    return b"".join(struct.pack("<I", len(text)) + text for text in map(str.encode, array.flat))


def _from_bytes(data: bytes, datatype: str, shape: list[int]) -> Any:
    if datatype != "BYTES":
        return np.frombuffer(data, _TYPES[datatype]).reshape(shape)
    texts = []
    for _ in range(math.prod(shape)):
        end = 4 + struct.unpack_from("<I", data)[0]
        texts.append(data[4:end].decode())
        data = data[end:]
    return np.array(texts, object).reshape(shape)


class Triton:
    def __init__(self, process: int, port: int, metrics_port: int) -> None:
        self.process, self._port, self._metrics_port = process, port, metrics_port

    def _ask(self, path: str, body: bytes | None, port: int, **headers: str) -> tuple[bytes, bytes]:
        """The answer's text, and the binary data that follows it."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            reply = connection.getresponse()
            data = reply.read()
        if reply.status != http.HTTPStatus.OK:
            raise TritonError(data.decode())
        length = int(reply.headers.get(_HEADER, len(data)))
        return data[:length], data[length:]

    def call(self, path: str, body: object = None) -> Any:
        sent = None if body is None else json.dumps(body).encode()
        return json.loads(self._ask(f"/v2/{path}", sent, self._port)[0] or "null")

    def metrics(self) -> str:
        return self._ask("/metrics", None, self._metrics_port)[0].decode()

    def infer(
        self,
        model: str,
        feeds: Mapping[str, Any],
        outputs: Sequence[str] = (),
        **parameters: object,
    ) -> dict[str, Any]:
        data = {name: _to_bytes(array) for name, array in feeds.items()}
        inputs = [
            {
                "name": name,
                "datatype": _NAMES[array.dtype.name],
                "shape": array.shape,
                "parameters": {"binary_data_size": len(data[name])},
            }
            for name, array in feeds.items()
        ]
        request: dict[str, Any] = {
            "inputs": inputs,
            "parameters": {"binary_data_output": True, **parameters},
        }
        if outputs:
            request["outputs"] = [
                {"name": name, "parameters": {"binary_data": True}} for name in outputs
            ]
        head = json.dumps(request).encode()
        body = b"".join([head, *data.values()])
        text, rest = self._ask(
            f"/v2/models/{model}/infer", body, self._port, **{_HEADER: str(len(head))}
        )
        results, start = {}, 0
        for output in json.loads(text)["outputs"]:
            end = start + output["parameters"]["binary_data_size"]
            results[output["name"]] = _from_bytes(
                rest[start:end], output["datatype"], output["shape"]
            )
            start = end
        return results


@contextlib.contextmanager
def triton(
    repository: Path, backends: Path | str, *flags: str, **variables: str
) -> Iterator[Triton]:
    """It loads no model until it is asked to, and logs to triton.log in the repository."""
    executable = package_folder(PYTRITON) / "pytriton/tritonserver/bin/tritonserver"
    executable.chmod(0o755)
    port, metrics_port = _free_port(), _free_port()
    command = [
        executable,
        *(f"--model-repository={repository}", f"--backend-directory={backends}"),
        *("--model-control-mode=explicit", "--allow-grpc=false", "--allow-gpu-metrics=false"),
        *("--http-address=127.0.0.1", f"--http-port={port}"),
        *("--metrics-address=127.0.0.1", f"--metrics-port={metrics_port}", *flags),
    ]
    with (repository / "triton.log").open("w") as log:
        process = subprocess.Popen(
            list(map(str, command)), env=os.environ | variables, stdout=log, stderr=log
        )
    try:
        server, deadline = (
            Triton(process.pid, port, metrics_port),
            time.monotonic() + SECONDS_TO_START,
        )
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError, TritonError):
                server.call("health/ready")
                break
            time.sleep(0.05)
        yield server
    finally:
        process.terminate()
        if process.wait(SECONDS_TO_START) != 0:
            raise TritonError((repository / "triton.log").read_text())
