"""ONNX Runtime's C API through ctypes, so that one program can be run on stock's table and on ours."""

import contextlib
import ctypes
import functools
import queue
import re
import sys
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from support.workspace import MEMPLAN, ROOT

# The bundle for a GPU has its own copy.
HEADERS = (
    ROOT / "include"
    if (ROOT / "include").exists()
    else Path(sys.prefix, "include/onnxruntime/core/session")
)
OF_TOOLCHAIN = Path(sys.prefix, "lib/libonnxruntime.so")
(OF_PYPI,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
PRELOADED = MEMPLAN.parents[1] / "lib/memplan-exec/libmemplan_onnxruntime.so"
TENSOR, SEQUENCE, STRING = 1, 2, onnx.TensorProto.STRING
TO_ONNX = {24: onnx.TensorProto.UINT2, 25: onnx.TensorProto.INT2, 26: onnx.TensorProto.FLOAT8E8M0}


@functools.cache
def entries_of(table):
    """Each entry's name and declaration, in the header's order."""
    text = "".join(path.read_text() for path in HEADERS.glob("onnxruntime_*c_api.h"))
    code = re.sub(
        r"/\*.*?\*/|//[^\n]*|^#if defined\(ORT_MINIMAL_BUILD\).*?^#else|^#[^\n]*",
        "",
        text,
        flags=re.DOTALL | re.MULTILINE,
    )
    body = re.search(rf"struct {table} {{(.*?)\n}};", code, re.DOTALL)[1]
    forms = r"ORT_CLASS_RELEASE\((\w+)\)|ORT_API2_STATUS\((\w+)|ORT_API_T\([^,]*, *(\w+)|CALL\* *(\w+)\)"
    entries = {}
    for declaration in filter(str.strip, body.split(";")):
        released, *names = re.search(forms, declaration).groups()
        name = f"Release{released}" if released else next(filter(None, names))
        entries[name] = f"Ort{released}* object" if released else declaration
    return entries


class OrtError(Exception):
    """Its arguments are the code and the message."""


def outcome(work):
    try:
        return work()
    except OrtError as error:
        return error.args


def _array(kind, items):
    return (kind * len(items))(*items)


def _texts(names):
    return _array(c_char_p, [None if name is None else name.encode() for name in names])


def _word(argument):
    return (
        c_void_p(argument)
        if isinstance(argument, int)
        else argument.encode()
        if isinstance(argument, str)
        else argument
    )


class Api:
    def __init__(self, library, is_ours):
        get_base = ctypes.CDLL(library).OrtGetApiBase
        get_base.restype = POINTER(c_void_p)
        get_api = CFUNCTYPE(c_void_p, c_uint32)(get_base()[0])
        if is_ours:
            served = ctypes.CDLL(MEMPLAN.parents[1] / "lib/libmemplan.so.1").memplan_ort_api
            served.restype = c_void_p
            get_api = functools.partial(served, get_base())
        self.table = ctypes.cast(get_api(23), POINTER(c_void_p))
        release = int(CFUNCTYPE(c_char_p)(get_base()[1])().split(b".")[1])
        self.from_onnx = {number: own for own, number in TO_ONNX.items() if release >= 31}
        self.numbers = {name: number for number, name in enumerate(entries_of("OrtApi"))}
        self.heap = self.make("GetAllocatorWithDefaultOptions")
        self.host = self.make("CreateCpuMemoryInfo", 0, 0)

    def raw(self, entry, *arguments):
        return CFUNCTYPE(c_void_p)(self.table[self.numbers.get(entry, entry)])(
            *map(_word, arguments)
        )

    def check(self, status):
        if status:
            code, message = (
                c_int(self.raw("GetErrorCode", status) or 0),
                self.raw("GetErrorMessage", status),
            )
            error = OrtError(code.value, ctypes.string_at(message).decode())
            self.raw("ReleaseStatus", status)
            raise error

    def call(self, entry, *arguments):
        self.check(self.raw(entry, *arguments))

    def make(self, entry, *arguments):
        self.call(entry, *arguments, byref(made := c_void_p()))
        return made.value or 0

    def text(self, entry, *arguments):
        return ctypes.string_at(self.make(entry, *arguments, self.heap)).decode()

    def value(self, given):
        """A copy of an array, a TensorProto or a list of those. A number is a value already."""
        if isinstance(given, int | None):
            return given
        if isinstance(given, list):
            return self.make(
                "CreateValue", _array(c_void_p, list(map(self.value, given))), len(given), SEQUENCE
            )
        array = (
            onnx.numpy_helper.to_array(given)
            if isinstance(given, onnx.TensorProto)
            else np.asarray(given)
        )
        tensor = onnx.numpy_helper.from_array(array)
        made = self.make(
            "CreateTensorAsOrtValue",
            self.heap,
            _array(c_int64, array.shape),
            array.ndim,
            self.from_onnx.get(tensor.data_type, tensor.data_type),
        )
        if tensor.data_type == STRING:
            self.call("FillStringTensor", made, _array(c_char_p, tensor.string_data), array.size)
        elif array.size:
            ctypes.memmove(self.address(made), tensor.raw_data, len(tensor.raw_data))
        return made

    def address(self, value):
        return self.make("GetTensorMutableData", value)

    def describe(self, info):
        rank = self.make("GetDimensionsCount", info)
        self.call("GetDimensions", info, sizes := (c_int64 * rank)(), rank)
        self.call("GetSymbolicDimensions", info, names := (c_char_p * rank)(), rank)
        return (
            self.make("GetTensorElementType", info),
            list(sizes),
            list(names),
            self.raw("TensorTypeAndShape_HasShape", info) or 0,
        )

    def read(self, value):
        if not value or not self.make("HasValue", value):
            return None
        if self.make("GetValueType", value) != TENSOR:
            return [
                self.read(self.make("GetValue", value, i, self.heap))
                for i in range(self.make("GetValueCount", value))
            ]
        dtype, shape, *_ = self.describe(self.make("GetTensorTypeAndShape", value))
        tensor = onnx.TensorProto(data_type=TO_ONNX.get(dtype, dtype), dims=shape)
        for index in range(int(np.prod(shape)) if dtype == STRING else 0):
            room = ctypes.create_string_buffer(
                self.make("GetStringTensorElementLength", value, index)
            )
            self.call("GetStringTensorElement", value, len(room), index, room)
            tensor.string_data.append(room.raw)
        if dtype != STRING:
            tensor.raw_data = ctypes.string_at(
                self.address(value), self.make("GetTensorSizeInBytes", value)
            )
        return onnx.numpy_helper.to_array(tensor)

    def options(self, *calls):
        made = self.make("CreateSessionOptions")
        for entry, *arguments in [("SetIntraOpNumThreads", 1), *calls]:
            self.call(entry, made, *arguments)
        return made

    @contextlib.contextmanager
    def session(self, model, *calls, options=None):
        """`model` is a path or bytes, and `calls` are made on its options."""
        environment, options = self.make("CreateEnv", 4, "test"), options or self.options(*calls)
        try:
            source = (
                ("CreateSessionFromArray", environment, model, len(model))
                if isinstance(model, bytes)
                else ("CreateSession", environment, str(model))
            )
            handle = self.make(*source, options)
            self.raw("ReleaseSessionOptions", options)
            with contextlib.closing(Session(self, handle)) as session:
                yield session
        finally:
            self.raw("ReleaseEnv", environment)


class Session:
    def __init__(self, api, handle):
        self.api, self.handle = api, handle

    def close(self):
        self.api.raw("ReleaseSession", self.handle)

    def ports(self, kind):
        api, handle = self.api, self.handle

        def port(index):
            info = api.make(
                "CastTypeInfoToTensorInfo", api.make(f"SessionGet{kind}TypeInfo", handle, index)
            )
            *described, has_shape = api.describe(info)
            return api.text(f"SessionGet{kind}Name", handle, index), *described, has_shape & 1

        # One too far, for its error.
        return [
            outcome(functools.partial(port, index))
            for index in range(api.make(f"SessionGet{kind}Count", handle) + 1)
        ]

    def _arguments(self, feeds, outputs, options):
        """`outputs` are names, or the values to write to by name."""
        given = list(outputs.values()) if isinstance(outputs, dict) else [None] * len(outputs)
        inputs = _array(c_void_p, list(map(self.api.value, feeds.values())))
        return (
            self.handle,
            options,
            _texts(feeds),
            inputs,
            len(feeds),
            _texts(outputs),
            len(outputs),
            _array(c_void_p, given),
        )

    def values(self, feeds, outputs, options=None):
        self.api.call("Run", *(arguments := self._arguments(feeds, outputs, options)))
        return list(arguments[-1])

    def run(self, feeds, outputs, options=None):
        values = self.values(feeds, outputs, options)
        arrays = list(map(self.api.read, values))
        for value in [] if isinstance(outputs, dict) else values:
            self.api.raw("ReleaseValue", value)
        return arrays

    def run_async(self, feeds, outputs):
        results = queue.Queue()
        done = CFUNCTYPE(None, c_void_p, POINTER(c_void_p), c_size_t, c_void_p)(
            lambda *given: results.put(given)
        )
        arguments = self._arguments(feeds, outputs, None)
        self.api.call("RunAsync", *arguments, done, 7)
        user_data, values, count, status = results.get(timeout=60)
        assert (user_data, count) == (7, 0 if status else len(outputs))
        self.api.check(status)
        return list(map(self.api.read, values[:count]))

    def binding(self):
        return Binding(self)


class Binding:
    def __init__(self, session):
        self.api, self.session = session.api, session
        self.handle = self.api.make("CreateIoBinding", session.handle)

    def bind(self, feeds, **outputs):
        """An output is a value, or None for the host. The inputs are released at once."""
        for name, array in feeds.items():
            self.api.call("BindInput", self.handle, name, value := self.api.value(array))
            if value is not array:
                self.api.raw("ReleaseValue", value)
        for name, value in outputs.items():
            self.api.call(
                "BindOutput" if value else "BindOutputToDevice",
                self.handle,
                name,
                value or self.api.host,
            )
        return self

    def values(self, options=None):
        self.api.call("RunWithBinding", self.session.handle, options, self.handle)
        self.api.call(
            "GetBoundOutputValues",
            self.handle,
            self.api.heap,
            byref(values := POINTER(c_void_p)()),
            byref(count := c_size_t()),
        )
        return values[: count.value]

    def run(self, options=None):
        return list(map(self.api.read, self.values(options)))


def is_same(ours, theirs):
    if isinstance(theirs, list):
        return (
            isinstance(ours, list) and len(ours) == len(theirs) and all(map(is_same, ours, theirs))
        )
    if not isinstance(theirs, np.ndarray):
        return ours == theirs
    if not isinstance(ours, np.ndarray) or (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    if theirs.dtype.kind in "Obiu":
        return np.array_equal(ours, theirs)
    return np.allclose(
        ours.astype(complex), theirs.astype(complex), rtol=1e-3, atol=1e-5, equal_nan=True
    )
