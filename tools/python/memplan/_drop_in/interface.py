"""Stock sessions on models that have only the real one's inputs and outputs.

They hold no weights. Through them ONNX Runtime itself describes the model, checks and converts
feeds, and fills an IOBinding, so the types, the errors and their messages are its own.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnxruntime

from .._onnxruntime import stock_classes
from .requests import Feeds, is_tensor
from .settings import Settings
from .unplanned import UnplannedError

_MODELS = ("inputs.onnx", "outputs.onnx", "probe.onnx", "results.onnx")
_OWN_TYPES = {"tensor(float)": "tensor(float32)", "tensor(double)": "tensor(float64)"}


def _open(model: Path, options: Any, providers: Any) -> Any:
    return stock_classes().InferenceSession(
        model, options, providers or None, enable_fallback=False
    )


def _are_texts(names: Iterable[object]) -> bool:
    return all(isinstance(name, str) for name in names)


def _find_overrides(declared: list[Any], probed: list[Any]) -> dict[str, int]:
    return {
        dim: size
        for own, other in zip(declared, probed, strict=True)
        for dim, size in zip(own.shape, other.shape, strict=True)
        if isinstance(dim, str) and isinstance(size, int)
    }


def _plain_options(overrides: Mapping[str, int] | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    for dim, size in (overrides or {}).items():
        options.add_free_dimension_override_by_name(dim, size)
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return options


class Interface:
    """`options` are the user's. Python cannot read all of them, so a probe shows what they do."""

    def __init__(self, folder: Path, settings: Settings, options: Any) -> None:
        inputs, outputs, probe, results = (folder / name for name in _MODELS)
        probed = self._probe(probe, options)
        self.options = probed.get_session_options()  # A copy, as a stock session takes one.
        count = len(probed.get_inputs())
        try:
            self.inputs = _open(inputs, _plain_options(), settings.providers)
            self._overrides = _find_overrides(self.inputs.get_inputs()[:count], probed.get_inputs())
            self.outputs = _open(outputs, _plain_options(), settings.providers)
            self.declared_outputs = self.outputs.get_outputs()
            if self._overrides:
                overridden = _plain_options(self._overrides)
                self.inputs = _open(inputs, overridden, settings.providers)
                self.declared_outputs = _open(results, overridden, None).get_inputs()
        except Exception as error:  # ONNX Runtime's errors have no class in common.
            raise UnplannedError(error) from None
        if settings.is_cuda and "CUDAExecutionProvider" not in self.inputs.get_providers():
            raise UnplannedError("ONNX Runtime could not start its CUDA provider")
        declared = self.inputs.get_inputs()
        if [x.shape for x in declared[:count]] != [x.shape for x in probed.get_inputs()]:
            raise UnplannedError("the session options override a free dimension by its denotation")
        self.inputs._inputs_meta, self.with_defaults = declared[:count], declared[count:]
        self._types = {x.name: _OWN_TYPES.get(x.type, x.type) for x in declared}
        self._output_names = frozenset(output.name for output in self.outputs.get_outputs())

    @staticmethod
    def _probe(model: Path, options: Any) -> Any:
        replaces_weights = UnplannedError("the session options give weights of their own")
        try:
            probed = _open(model, options, ["CPUExecutionProvider"])
            weights = probed._sess.run([output.name for output in probed.get_outputs()], {}, None)
        except Exception:
            raise replaces_weights from None
        if any(weight.size for weight in weights):
            raise replaces_weights
        return probed

    def type_of(self, name: str) -> str:
        return str(self._types.get(name, ""))

    def check_outputs(self, names: Any) -> None:
        if not isinstance(names, list | tuple | None) or not _are_texts(names or ()):
            raise UnplannedError("the output names are no list of str")
        if names and not self._output_names.issuperset(names):
            self.outputs._sess.run(names, {}, None)

    def as_tensors(self, feeds: Feeds) -> Feeds:
        """A plan knows nothing of the overridden dims, so only ONNX Runtime can refuse others."""
        is_plain = all(map(is_tensor, feeds.values())) and _are_texts(feeds)
        return feeds if is_plain and not self._overrides else self.convert(feeds)

    def convert(self, feeds: Feeds) -> Feeds:
        """Raises what ONNX Runtime does for a wrong name, type or shape."""
        names = list(feeds)
        if any(feed is None for feed in feeds.values()):
            raise UnplannedError("an input is None")
        if not names and not self.inputs.get_inputs():
            return {}
        return dict(zip(names, self.inputs.run(names, feeds), strict=True))
