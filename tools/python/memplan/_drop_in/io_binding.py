"""An IOBinding whose runs may go to a plan or to stock ONNX Runtime.

It keeps the calls that bound each name, and repeats them on real bindings: one of the stock
session, or a pair of the interface's. For a plan, the first of the pair gives the bound inputs
back, without copying them. The second copies the plan's results to wherever the outputs are bound,
unless they were written there.
"""

import contextlib
import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy
from onnxruntime.capi.onnxruntime_inference_collection import IOBinding as StockBinding

from .._executable import MemplanError
from .._native import address_of
from .._tensor import DeviceTensor, dtype_number
from .interface import Interface
from .requests import Shape, Shapes, shape_of
from .served_model import ServedModel, describe_tensor
from .stock_errors import StockError
from .unplanned import UnplannedError


@dataclass(frozen=True)
class _Bound:
    method: str
    arguments: tuple[Any, ...]
    device: str = "cpu"
    shape: Shape = ()
    address: int | None = None
    dtype: int = 0
    owner: object = None  # Of the memory at the address, if that is a copy.

    @classmethod
    def to_value(cls, method: str, name: str, value: Any) -> "_Bound":
        if not value.is_tensor():
            return cls(method, (name, value))
        return cls(
            method,
            (name, value),
            value.device_name(),
            shape_of(value),
            value.data_ptr(),
            value.element_type(),
        )

    def repeat_on(self, binding: Any) -> None:
        getattr(binding, self.method)(*self.arguments)


@dataclass(frozen=True)
class _RealBindings:
    inputs: Any
    outputs: Any


def _number_of(element_type: Any) -> int:
    """0 for what ONNX Runtime will refuse, or has no use for."""
    with contextlib.suppress(TypeError, MemplanError):
        return (
            element_type
            if isinstance(element_type, int)
            else dtype_number(numpy.dtype(element_type))
        )
    return 0


def _bytes_of(dtype: int, shape: Sequence[int]) -> int:
    from .._values import element_bits  # It needs the C library, which a frozen program may lack.

    return (math.prod(shape) * element_bits(dtype) + 7) // 8


def _bind_result(binding: Any, name: str, result: Any) -> None:
    if 0 in result.shape:  # It has no address.
        binding.bind_cpu_input(name, numpy.empty(result.shape, result.dtype))
    elif isinstance(result, DeviceTensor):
        device, _, ordinal = result.device.partition(":")
        number = dtype_number(result.dtype)
        binding.bind_input(name, device, int(ordinal), number, result.shape, result.address)
    else:
        binding.bind_input(name, "cpu", 0, result.dtype, result.shape, result.ctypes.data)


class IOBinding(StockBinding):  # type: ignore[misc]
    def __new__(cls, session: Any) -> Any:
        is_planned = getattr(session, "_planned", None) is not None
        return super().__new__(cls) if is_planned else StockBinding(session)

    def __init__(self, session: Any) -> None:
        self.model: ServedModel = session._planned
        self._inputs: dict[str, _Bound] = {}
        self._outputs: dict[str, _Bound] = {}
        self._real: dict[str, _RealBindings] = {}
        # One is made at once, so that a wrong call fails where it would in ONNX Runtime.
        if not self.model.is_small:
            self._latest = self._on_interface(self.model.interface())
        else:
            self._latest = self._on_stock(session)

    def __getattr__(self, name: str) -> Any:
        """The methods that give the outputs find those of the latest run through this."""
        if name == "_latest":
            raise AttributeError(name)
        return getattr(self._latest.outputs, name)

    def _add_real(self, kind: str, real: _RealBindings) -> _RealBindings:
        for bound in self._inputs.values():
            bound.repeat_on(real.inputs)
        for bound in self._outputs.values():
            bound.repeat_on(real.outputs)
        self._real[kind] = real
        return real

    def _on_stock(self, session: Any) -> _RealBindings:
        real = self._real.get("stock")
        if real is not None and real.inputs.made_for is session._sess:
            return real
        binding = StockBinding(session)
        binding.made_for = session._sess
        return self._add_real("stock", _RealBindings(binding, binding))

    def _on_interface(self, interface: Interface) -> _RealBindings:
        return self._real.get("interface") or self._add_real(
            "interface",
            _RealBindings(interface.inputs.io_binding(), interface.outputs.io_binding()),
        )

    def _bind_input(self, name: str, bound: _Bound) -> None:
        for real in self._real.values():
            bound.repeat_on(real.inputs)
        self._inputs[name] = bound

    def _bind_output(self, name: str, bound: _Bound) -> None:
        for real in self._real.values():
            bound.repeat_on(real.outputs)
        self._outputs[name] = bound

    def _reads_when_bound(self, device: str) -> bool:
        """Stock copies such an input to the GPU at once, so the caller may then change it."""
        return self.model.settings.is_cuda and device == "cpu"

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        is_copied_now = self._reads_when_bound("cpu") and isinstance(arr_on_cpu, numpy.ndarray)
        array = arr_on_cpu.copy() if is_copied_now else arr_on_cpu
        address = array.ctypes.data if isinstance(array, numpy.ndarray) else None
        shape = getattr(array, "shape", ())
        self._bind_input(name, _Bound("bind_cpu_input", (name, array), "cpu", shape, address))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Any,
        buffer_ptr: int,
    ) -> None:
        copy = None
        if self._reads_when_bound(device_type) and (dtype := _number_of(element_type)):
            copy = ctypes.string_at(buffer_ptr, _bytes_of(dtype, shape))
            buffer_ptr = address_of(copy).value or 0
        arguments = (name, device_type, device_id, element_type, tuple(shape), buffer_ptr)
        self._bind_input(
            name, _Bound("bind_input", arguments, device_type, tuple(shape), buffer_ptr, owner=copy)
        )

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        if ortvalue.is_tensor() and self._reads_when_bound(ortvalue.device_name()):
            shape, address = ortvalue.shape(), ortvalue.data_ptr()
            self.bind_input(name, "cpu", 0, ortvalue.element_type(), shape, address)
            return
        self._bind_input(name, _Bound.to_value("bind_ortvalue_input", name, ortvalue))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Any = None,
        buffer_ptr: int | None = None,
    ) -> None:
        own_shape = None if shape is None else tuple(shape)
        arguments = (name, device_type, device_id, element_type, own_shape, buffer_ptr)
        self._bind_output(
            name,
            _Bound(
                "bind_output",
                arguments,
                device_type,
                own_shape or (),
                buffer_ptr,
                _number_of(element_type),
            ),
        )

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._bind_output(name, _Bound.to_value("bind_ortvalue_output", name, ortvalue))

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()
        for real in self._real.values():
            real.inputs.clear_binding_inputs()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        for real in self._real.values():
            real.outputs.clear_binding_outputs()

    def input_shapes(self) -> Shapes:
        return tuple((name, bound.shape) for name, bound in self._inputs.items())

    def for_stock(self, session: Any) -> Any:
        self._latest = self._on_stock(session)
        return self._latest.outputs

    def run_from_plan(self, run_options: Any) -> None:
        interface = self.model.interface()
        if any(value.name not in self._inputs for value in interface.inputs.get_inputs()):
            raise UnplannedError("an input is not bound")
        real = self._on_interface(interface)
        on_device = any(bound.device != "cpu" for bound in self._outputs.values())
        feeds, buffers = self._bound_feeds(real.inputs), self._output_buffers(interface)
        try:
            results = self.model.run(
                None, feeds, run_options, outputs_on_device=on_device, output_buffers=buffers
            )
        except StockError as error:
            raise error.as_from_binding() from None
        try:
            for value, result in zip(interface.outputs.get_inputs(), results, strict=True):
                _bind_result(real.outputs, value.name, result)
            interface.outputs.run_with_iobinding(real.outputs)
        finally:
            real.outputs.clear_binding_inputs()
        self._latest = real

    def _output_buffers(self, interface: Interface) -> list[Any]:
        """A result that is there already is then not copied."""
        return [
            describe_tensor(output.name, bound.shape, bound.dtype, bound.address)
            for output in interface.outputs.get_outputs()
            if (bound := self._outputs.get(output.name)) and bound.address
        ]

    def _bound_feeds(self, binding: Any) -> dict[str, Any]:
        if not self._inputs:
            return {}
        ordinal = int(self.model.settings.device.partition(":")[2] or 0)
        for name, bound in self._inputs.items():
            binding.bind_output(name, bound.device, 0 if bound.device == "cpu" else ordinal)
        try:
            self.model.interface().inputs.run_with_iobinding(binding)
            return dict(zip(self._inputs, binding.get_outputs(), strict=True))
        finally:
            binding.clear_binding_outputs()
