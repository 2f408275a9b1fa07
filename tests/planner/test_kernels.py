"""A quick part of the generated comparison with ONNX Runtime's kernels."""

import onnxruntime
import pytest
from support.kernels.compare import GENERATORS, compare

pytestmark = pytest.mark.long

COMBINATIONS = 12
HAS_BLOCKED_LAYOUT = any(
    kernel.domain == "com.microsoft.nchwc"
    for kernel in onnxruntime.capi.onnxruntime_pybind11_state.get_all_opkernel_def()
)


@pytest.mark.parametrize("op", GENERATORS)
def test_planned_sizes_are_what_the_kernel_writes(ws, op):
    if "nchwc" in op and not HAS_BLOCKED_LAYOUT:
        pytest.skip("ONNX Runtime has no blocked layout for this processor")
    accepted, faults = compare(ws, op, COMBINATIONS)
    assert accepted > 0
    assert faults == []
