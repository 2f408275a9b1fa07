"""The trained Xenova/all-MiniLM-L6-v2 on CUDA, through each way in."""

import memplan
import numpy as np
import onnxruntime
import pytest
from support.cuda.sessions import (
    EXACT,
    MODELS,
    ON_CUDA,
    assert_same,
    has_gpu,
    on_cuda,
    stock,
)
from support.serving import RANDOM

pytestmark = [pytest.mark.in_process, *ON_CUDA]


DIMS = {"batch_size": (1, 16), "sequence_length": (1, 256)}
CUDA = [("CUDAExecutionProvider", EXACT)]


@pytest.fixture(scope="module")
def minilm():
    bundled = MODELS / "all-MiniLM-L6-v2.onnx"
    if bundled.exists():
        return str(bundled)
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture(scope="module")
def fused(minilm, tmp_path_factory):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path_factory.mktemp("minilm") / "fused.onnx")
    onnxruntime.InferenceSession(minilm, options, CUDA)
    return options.optimized_model_filepath


def padded_sentences(rows, length):
    mask = np.arange(length) < RANDOM.integers(length // 2, length + 1, size=(rows, 1))
    ids = RANDOM.integers(1000, 30_000, size=mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask.astype(int), "token_type_ids": ids * 0}


@pytest.fixture(scope="module")
def cases(minilm, fused):
    # Over the stand-in, only the same kernels give the same hash.
    reference = stock(minilm if has_gpu() else fused)
    requests = [padded_sentences(*shape) for shape in [(1, 8), (16, 256), (3, 77), (1, 8)]]
    return [(feeds, reference.run(None, feeds)) for feeds in requests]


def check(session, cases):
    for feeds, expected in cases:
        actual = session.run(None, feeds)
        if has_gpu():
            print(
                f"{expected[0].shape} differs from the CPU's by {abs(actual[0] - expected[0]).max():.0e}"
            )
        assert_same(actual, expected)


def test_compiled_folder_gives_the_embeddings(minilm, cases, tmp_path):
    print(memplan.compile(minilm, tmp_path / "out", dims=DIMS, device="cuda", cuda_options=EXACT))
    session = memplan.Session(tmp_path / "out", cuda_options=EXACT)
    check(session, cases)
    assert (session.device, session.stats().unbound_tensors) == ("cuda:0", 0)


def test_session_of_a_plan_gives_them(fused, cases):
    session = on_cuda(fused, DIMS)
    check(session, cases)
    assert session.stats().unbound_tensors == 0


def test_drop_in_gives_them_from_a_plan(minilm, cases):
    session = memplan.InferenceSession(minilm, providers=CUDA)
    check(session, cases)
    assert (session.stats().runs, session.stats().stock_runs) == (len(cases), 0)


def test_kernels_that_run_in_place_give_what_they_give_apart(fused):
    if not has_gpu():
        pytest.skip("needs kernels that compute")
    memplan.plan(fused, dims=DIMS, allow="all").verify(run=True, device="cuda")
