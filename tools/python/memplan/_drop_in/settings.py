"""What a session's options and providers mean for compiling, and for a plan's Session."""

from ctypes import py_object
from dataclasses import dataclass
from typing import Any

import onnxruntime
from onnxruntime.capi.onnxruntime_inference_collection import check_and_normalize_provider_args

from .. import _onnxruntime
from .._executable import library_path
from .._native import bridge
from .unplanned import UnplannedError

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_TAKES_NO_NODE = "AzureExecutionProvider"


@dataclass(frozen=True)
class Settings:
    providers: list[tuple[str, dict[str, str]]]
    device: str
    cuda_options: dict[str, str]
    threads: int
    optimization_level: int
    config_entries: dict[str, str]

    @property
    def is_cuda(self) -> bool:
        return self.device != "cpu"


def _config_entries(options: Any) -> dict[str, str]:
    read = bridge().memplan_python_config_entries
    read.restype = py_object
    options.register_custom_ops_library(str(library_path("libmemplan_python.so")))
    return dict(read())


def _check_options(options: Any) -> None:
    needs_stock = {
        "enable_profiling": options.enable_profiling,
        "optimized_model_filepath": options.optimized_model_filepath,
        "use_deterministic_compute": options.use_deterministic_compute,
        "use_per_session_threads": not options.use_per_session_threads,
        "add_provider": options.has_providers(),
    }
    for name, is_set in needs_stock.items():
        if is_set:
            raise UnplannedError(f"the session option {name} is set")


def _providers(providers: Any, provider_options: Any) -> list[tuple[str, dict[str, str]]]:
    """Those that ONNX Runtime would use. It warns of the others."""
    available = onnxruntime.get_available_providers()
    try:
        names, options = check_and_normalize_provider_args(providers, provider_options, available)
    except ValueError as error:
        raise UnplannedError(error) from None
    used = [(name, own) for name, own in zip(names, options, strict=True) if name in available]
    for name, _ in used:
        if name not in (_CPU, _CUDA, _TAKES_NO_NODE):
            raise UnplannedError(f"no plan runs on {name}")
    return used


def read_settings(options: Any, providers: Any, provider_options: Any) -> Settings:
    names = "libmemplan.so.1", "libmemplan_python.so", "libmemplan_python_run.so"
    for library in map(library_path, names):
        if not library.exists():
            raise UnplannedError(f"{library} is missing, as it may be in a frozen program")
    if not _onnxruntime.is_reachable(onnxruntime):
        raise UnplannedError(f"onnxruntime {onnxruntime.__version__} is older than 1.23")
    if not isinstance(options, onnxruntime.SessionOptions):
        raise UnplannedError("the options are no SessionOptions")
    _check_options(options)
    used = _providers(providers, provider_options)
    order = [name for name, _ in used if name != _TAKES_NO_NODE]
    if _CUDA in order[1:]:
        raise UnplannedError(f"{_CUDA} is not the first provider")
    cuda = dict(dict(used).get(_CUDA, {}))
    ordinal = cuda.pop("device_id", "0")
    return Settings(
        providers=used,
        device=f"cuda:{ordinal}" if _CUDA in order else "cpu",
        cuda_options=cuda,
        threads=max(options.intra_op_num_threads, 0),
        optimization_level=int(options.graph_optimization_level),
        config_entries=_config_entries(options),
    )
