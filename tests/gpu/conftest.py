import ctypes

import pytest
from support.cuda.sessions import cudart, has_gpu


@pytest.fixture
def no_rule_of_cuda_is_broken():
    yield
    if not has_gpu():
        cudart().cudaDeviceSynchronize()
        cudart().stand_in_take_violations.restype = ctypes.c_char_p
        assert cudart().stand_in_take_violations() == b""
