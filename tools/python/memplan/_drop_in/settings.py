"""What a session's options and providers mean for compiling, and for a plan's Session."""

import os
import re
from ctypes import py_object
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime
from onnxruntime.capi.onnxruntime_inference_collection import check_and_normalize_provider_args

from .. import _onnxruntime
from .._executable import executable, library_path, onnxruntime_library
from .._native import bridge
from .._options import CompileOptions
from .unplanned import UnplannedError

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_TAKES_NO_NODE = "AzureExecutionProvider"

# They only choose kernels, rewrites or how threads wait, so every session of a plan can have them.
_PASSED_ENTRIES = re.compile(
    r"mlas\..*|optimization\.(enable_.*|constant_folding_.*)"
    r"|session\.((intra|inter)_op\..*|force_spinning_stop|dynamic_block_base|set_denormal_as_zero"
    r"|disable_prepacking|.*qdq.*|x64quantprecision|use_device_allocator_for_initializers)"
)
# A plan replaces the provider's arena, and does its own copying.
_REPLACED_CUDA_OPTIONS = {"arena_extend_strategy", "do_copy_in_default_stream"}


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

    def for_compiling(self) -> CompileOptions:
        return CompileOptions(
            device=self.device,
            cuda_options=self.cuda_options,
            threads=self.threads,
            optimization_level=self.optimization_level,
            config_entries=self.config_entries,
        )

    def surroundings(self) -> list[object]:
        """All else that a compiled folder depends on: the versions and the processors."""
        files = [Path(executable()), Path(onnxruntime_library() or executable())]
        with Path("/proc/cpuinfo").open() as processors:
            first = processors.read(8192).partition("\n\n")[0]
        facts: list[object] = [
            [(file.stat().st_size, file.stat().st_mtime_ns) for file in files],
            onnxruntime.__version__,
            onnxruntime.get_build_info(),
            re.findall(
                r"^(?:vendor_id|model|cpu family|flags|Features|CPU part)\s*:.*", first, re.M
            ),
            self.threads or os.cpu_count(),
        ]
        if self.is_cuda:
            gpus = sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))
            facts += [gpu.read_text().partition("\n")[0] for gpu in gpus]
            facts.append(os.getenv("CUDA_VISIBLE_DEVICES"))
        return facts


def _config_entries(options: Any) -> dict[str, str]:
    read = bridge().memplan_python_config_entries
    read.restype = py_object
    options.register_custom_ops_library(str(library_path("libmemplan_python.so")))
    return dict(sorted(read()))


def _check_options(options: Any) -> None:
    needs_stock = {
        "enable_profiling": options.enable_profiling,
        "optimized_model_filepath": options.optimized_model_filepath,
        "execution_mode": options.execution_mode != onnxruntime.ExecutionMode.ORT_SEQUENTIAL,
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
    if not _onnxruntime.is_reachable(onnxruntime):
        raise UnplannedError(f"onnxruntime {onnxruntime.__version__} is older than 1.23")
    if not isinstance(options, onnxruntime.SessionOptions):
        raise UnplannedError("the options are no SessionOptions")
    _check_options(options)
    entries = _config_entries(options)
    for key in entries:
        if not _PASSED_ENTRIES.fullmatch(key):
            raise UnplannedError(f"the config entry {key} is set")

    used = _providers(providers, provider_options)
    order = [name for name, _ in used if name != _TAKES_NO_NODE]
    if _CUDA in order[1:]:
        raise UnplannedError(f"{_CUDA} is not the first provider")
    cuda = dict(dict(used).get(_CUDA, {}))
    ordinal = cuda.pop("device_id", "0")
    return Settings(
        providers=used,
        device=f"cuda:{ordinal}" if _CUDA in order else "cpu",
        cuda_options={key: cuda[key] for key in sorted(cuda.keys() - _REPLACED_CUDA_OPTIONS)},
        threads=max(options.intra_op_num_threads, 0),
        optimization_level=int(options.graph_optimization_level),
        config_entries=entries,
    )
