"""The backend, in a real Triton."""

import contextlib
import itertools
import json
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import memplan
import numpy as np
import onnx
import pytest
from memplan._executable import onnxruntime_library
from server import status_bytes
from support import decoders, weighty
from support.drop_in import SMALL, perceptron, rows
from support.serving import assert_same, floats, stock
from support.workspace import MEMPLAN, parse
from triton_server import TritonError, triton

pytestmark = pytest.mark.in_process

BATCHED = "max_batch_size: 64 dynamic_batching {max_queue_delay_microseconds: 300000}"
SUMS = "(float[1] x, float[4000000] past) => (float[1] y, float[4000000] present) { present = Add(past, x)  y = ReduceMax(present) }"
LOOKUP = "(int64[n, 2] ids) => (float[n, 2, 4] y) { y = Gather(table, ids) }"


class Models:
    def __init__(self, folder, server):
        self.folder, self.server = folder, server
        self.infer, self.call = server.infer, server.call

    def load(self, name, model, config="", **compiled):
        (version := self.folder / name / "1").mkdir(parents=True)
        if compiled:
            memplan.compile(model, version / "compiled", **compiled)
        elif model is not None:
            onnx.save(model, version / "model.onnx")
        (version.parent / "config.pbtxt").write_text(f'backend: "memplan" {config}')
        self.call(f"repository/models/{name}/load", {})

    def metric(self, name, model):
        found = re.search(
            rf'^memplan_{name}{{.*model="{model}".*}} (.*)', self.server.metrics(), re.M
        )
        return found and float(found[1])

    def at_once(self, name, requests):
        """Each answer, or its error."""

        def ask(feeds):
            try:
                return self.infer(name, feeds)
            except TritonError as error:
                return str(error)

        with ThreadPoolExecutor(len(requests)) as clients:
            return list(clients.map(ask, requests))

    def sessions(self):
        time.sleep(1)
        return json.loads(next((self.folder / "stats").glob("*.json")).read_text())["sessions"]


@contextlib.contextmanager
def serving(folder, *flags):
    # The server would load the system's libstdc++, which only a packaged backend can do with.
    preloaded = os.getenv("LD_PRELOAD") or f"{sys.prefix}/lib/libstdc++.so.6"
    variables = {"LD_PRELOAD": preloaded, "MEMPLAN_CACHE": str(folder / "cache")}
    flags += (f"--backend-config=memplan,onnxruntime={onnxruntime_library()}",)
    backends = MEMPLAN.parents[1] / "lib/triton-backends"
    (repository := folder / "models").mkdir()
    with triton(
        repository, backends, *flags, **variables, MEMPLAN_STATS=str(repository / "stats")
    ) as server:
        yield Models(repository, server)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("triton")) as running:
        yield running


def check_answers(model, requests, answers):
    for feeds, answer in zip(requests, answers, strict=True):
        assert_same(
            [answer[output.name] for output in model.graph.output], stock(model).run(None, feeds)
        )


def test_configuration_is_completed_and_the_plan_is_there_before_the_first_request(models):
    models.load("completed", model := perceptron())
    config = models.call("models/completed/config")
    assert config["max_batch_size"] == 4 and "dynamic_batching" in config
    ports = [
        (p["name"], p["data_type"], p["dims"], p.get("reshape"))
        for p in config["input"] + config["output"]
    ]
    assert ports == [
        ("x", "TYPE_FP32", [16], None),
        ("y", "TYPE_FP32", [16], None),
        ("total", "TYPE_FP32", [1], {"shape": []}),
    ]
    assert models.metric("compilations", "completed") == 1
    y, total = stock(model).run(None, feeds := rows(3))
    answer = models.infer("completed", feeds)
    assert_same([answer["y"], answer["total"]], [y, total[:, None]])
    assert list(models.infer("completed", feeds, ["total"])) == ["total"]
    counts = [
        models.metric(name, "completed")
        for name in ("runs", "stock_runs", "interim_runs", "compilations")
    ]
    assert counts == [2, 0, 0, 1]
    assert models.metric("weight_bytes", "completed") > 5e6


@pytest.mark.parametrize("compiled", [{}, {"dims": {"n": (1, 64)}}], ids=["onnx", "compiled"])
def test_instances_share_a_session_and_requests_are_joined(models, compiled):
    name, model = f"joined{len(compiled)}", perceptron(outputs="float[n, 16] y")
    models.load(name, model, BATCHED + " instance_group {count: 3 kind: KIND_CPU}", **compiled)
    requests = [rows(count) for count in (1, 7, 2, 30)]
    check_answers(model, requests, models.at_once(name, requests))
    (stats,) = models.call(f"models/{name}/stats")["model_stats"]
    assert (stats["inference_count"], stats["inference_stats"]["success"]["count"]) == (40, 4)
    assert stats["execution_count"] == models.metric("runs", name) < 4
    assert sum(f"/{name}/" in session["model"] for session in models.sessions()) == 1


@pytest.mark.parametrize("compiled", [{}, {"dims": {"n": (1, 64)}}], ids=["onnx", "compiled"])
def test_bad_request_fails_alone(models, compiled):
    name, model = f"bad{len(compiled)}", parse(LOOKUP, table=floats(300_000, 4))
    models.load(name, model, BATCHED, **compiled)
    requests = [
        {"ids": np.array(ids)} for ids in ([[1, 2]], [[3, 4], [5, 400_000]], [[6, 7], [8, 9]])
    ]
    first, error, last = models.at_once(name, requests)
    assert "out of data bounds" in error
    check_answers(model, requests[::2], [first, last])
    counts = models.call(f"models/{name}/stats")["model_stats"][0]["inference_stats"]
    assert (counts["success"]["count"], counts["fail"]["count"]) == (2, 1)


def test_axis_that_only_looks_like_a_batch_does_not_mix_requests(models):
    model = parse("(float[n, 4] x) => (float[n, 4] y) { y = Softmax<axis = 0>(x) }")
    models.load("mixing", model, "dynamic_batching {max_queue_delay_microseconds: 300000}")
    requests = [{"x": floats(2, 4)}, {"x": floats(2, 4)}]
    check_answers(model, requests, models.at_once("mixing", requests))


def test_first_axes_with_different_names_are_no_batch(models):
    model = parse(
        "(float[n, 4] x, float[k, 4] d) => (float[m] y) { c = Concat<axis = 0>(x, d)  y = Reshape(c, flat) }",
        flat=[-1],
    )
    models.load("unbatched", model)
    feeds = {"x": floats(9, 4), "d": floats(2, 4)}
    check_answers(model, [feeds], [models.infer("unbatched", feeds)])


def test_pattern_of_a_state_takes_only_the_outputs_that_it_pairs(models):
    model = parse(
        "(float[1] x, float[1] past_sum) => (float[1] y, float[1] sum) { sum = Add(past_sum, x)  y = Abs(sum) }"
    )
    state = 'parameters {key: "state" value {string_value: "past_*=*"}}'
    models.load("starred", model, f"sequence_batching {{}} {state}")
    assert add(models, "starred", 1, sequence_start=True) == 1
    assert add(models, "starred", 1, sequence_end=True) == 2


def test_requests_are_not_joined_beyond_the_budget(tmp_path):
    model = parse(
        "(float[n, 1] x) => (float[n, 1] y) { wide = Mul(x, row)  y = ReduceMax(wide, one) }",
        row=floats(250_000),
        one=[1],
    )
    # Its outputs count while it runs.
    model.graph.output.append(onnx.helper.make_tensor_value_info("wide", 1, ["n", 250_000]))
    with serving(tmp_path, "--backend-config=memplan,memory=8MiB") as models:
        models.load("wide", model, BATCHED, dims={"n": (1, 64)}, threads=1)
        requests = [{"x": floats(2, 1)} for _ in range(8)]
        check_answers(model, requests, models.at_once("wide", requests))
        assert not models.metric("runs_over_budget", "wide")


def test_strings_scalars_and_empty_tensors(models):
    words = parse("(string[n, 2] x) => (string[n, 2] y) { y = StringConcat(x, x) }")
    models.load("words", words, BATCHED)
    requests = [
        {"x": np.array(texts, object)} for texts in ([["ä", ""]], [["a", "b"], ["long" * 99, "c"]])
    ]
    for feeds, answer in zip(requests, models.at_once("words", requests), strict=True):
        assert answer["y"].tolist() == (feeds["x"] * 2).tolist()

    text = "(float[n] x, float by) => (float[n] y, float sum) { y = Mul(x, by)  sum = ReduceSum<keepdims = 0>(y) }"
    models.load("scalars", parse(text))
    for x, expected in ([1, 2], ([3, 6], [9])), ([], ([], [0])):
        answer = models.infer("scalars", {"x": np.float32(x), "by": np.float32([3])})
        assert (answer["y"].tolist(), answer["sum"].tolist()) == expected


@pytest.mark.parametrize(
    "offset", [0, 8, 1001, 1024], ids=["same", "overlapping", "unaligned", "apart"]
)
def test_output_in_shared_memory(tmp_path, offset):
    model = parse("(float[4, 16] x) => (float[4, 16] y) { y = MatMul(x, w) }", w=floats(16, 16))
    x, memory = floats(4, 16), SharedMemory(create=True, size=2048)
    memory.buf[: x.nbytes] = x.tobytes()

    def at(start):
        return {
            "shared_memory_region": "region",
            "shared_memory_offset": start,
            "shared_memory_byte_size": x.nbytes,
        }

    with contextlib.ExitStack() as stack:
        stack.callback(memory.unlink)
        models = stack.enter_context(serving(tmp_path))
        models.load("shared", model, threads=1)
        models.call(
            "systemsharedmemory/region/region/register",
            {"key": f"/{memory.name}", "offset": 0, "byte_size": 2048},
        )
        given = {"name": "x", "datatype": "FP32", "shape": x.shape, "parameters": at(0)}
        models.call(
            "models/shared/infer",
            {"inputs": [given], "outputs": [{"name": "y", "parameters": at(offset)}]},
        )
        y = np.frombuffer(bytes(memory.buf[offset : offset + x.nbytes]), "f").reshape(x.shape)
    assert_same([y], stock(model).run(None, {"x": x}))


class Chat:
    def __init__(self, models, name, model, sequence):
        self.models, self.name, self.sequence, self.reference = models, name, sequence, stock(model)
        self.caches = dict.fromkeys(decoders.CACHES, np.zeros((1, 2, 0, 16), "f"))

    def say(self, ids, **flags):
        past = self.caches["past_key_values.0.key"].shape[2]
        feeds = decoders.request(np.array([ids]), past)
        answer = self.models.infer(
            self.name, feeds, sequence_id=self.sequence, sequence_start=past == 0, **flags
        )
        logits, *present = self.reference.run(None, feeds | self.caches)
        assert list(answer) == ["logits"]
        assert_same([answer["logits"]], [logits])
        self.caches = dict(zip(decoders.CACHES, present, strict=True))


@pytest.mark.parametrize("batcher", ["direct {}", "oldest {max_candidate_sequences: 4}"])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_each_sequence_has_a_state(models, batcher, is_compiled):
    name, model = f"chat{batcher[0]}{is_compiled}", decoders.grouped()
    config = f"max_batch_size: 4 sequence_batching {{max_sequence_idle_microseconds: 60000000 {batcher}}}"
    if is_compiled:
        models.load(name, model, config, dims={"batch": 1, "seq": (1, 16), "past": (0, 99)})
    else:
        models.load(
            name,
            model,
            config
            + ' parameters {key: "state" value {string_value: "past_key_values.*=present.*"}}',
        )
    chats = [Chat(models, name, model, sequence) for sequence in (7, "7", "third")]
    for turn in range(3):
        with ThreadPoolExecutor(3) as clients:
            list(clients.map(lambda chat, n: chat.say([n, 5, 9][: 4 - n]), chats, (1, 2, 3)))
        # A failed turn leaves the state as it was.
        with pytest.raises(TritonError):
            models.infer(name, decoders.request(np.array([[999]]), 3 * turn + 3), sequence_id=7)
    chats[2].say([4])  # Alone, so that Triton fills the slots before it.
    for chat in chats:
        chat.say([3], sequence_end=True)
    Chat(models, name, model, 7).say([8, 2], sequence_end=True)


def test_a_sequence_gets_only_the_last_tokens_logits(models):
    model, last = decoders.grouped(), 'parameters {key: "last_tokens" value {string_value: "2"}}'
    config = f"max_batch_size: 4 sequence_batching {{}} {last}"
    models.load("last", model, config, dims={"batch": 1, "seq": (1, 16), "past": (0, 99)})
    feeds = decoders.request(np.array([[1, 5, 9, 4, 2]]), 0)
    answer = models.infer("last", feeds, sequence_id=1, sequence_start=True, sequence_end=True)
    caches = dict.fromkeys(decoders.CACHES, np.zeros((1, 2, 0, 16), "f"))
    assert_same([answer["logits"]], [stock(model).run(["logits"], feeds | caches)[0][:, -2:]])
    with pytest.raises(TritonError, match="last_tokens needs a state"):
        models.load("stateless", model, last)


def add(models, name, sequence, **flags):
    return models.infer(name, {"x": np.float32([1])}, sequence_id=sequence, **flags)["y"]


def test_abandoned_sequences_give_their_memory_back(tmp_path):
    with serving(tmp_path, "--backend-config=memplan,memory=130MiB") as models:
        models.load(
            "sums",
            parse(SUMS),
            "sequence_batching {max_sequence_idle_microseconds: 200000}",
            threads=1,
        )
        # They would not all fit the budget. Each waits for the only slot, until the one before has timed out.
        for sequence in range(1, 11):
            assert add(models, "sums", sequence, sequence_start=True) == 1
        if "asan" in os.getenv("LD_PRELOAD", ""):
            return  # It keeps what is freed.
        held = status_bytes(models.server.process, "RssAnon")
        time.sleep(5)
        assert status_bytes(models.server.process, "RssAnon") < held - 15e6


def test_models_share_the_backends_budget(tmp_path):
    config = "sequence_batching {max_sequence_idle_microseconds: 60000000 oldest {max_candidate_sequences: 20}}"
    with serving(tmp_path, "--backend-config=memplan,memory=130MiB") as models:
        for name in ("one", "two"):
            models.load(name, parse(SUMS), config, threads=1)
        with pytest.raises(TritonError, match="limit 136314880"):
            for sequence in range(1, 11):
                add(models, "one", sequence, sequence_start=True)
        with pytest.raises(TritonError, match="limit 136314880"):
            add(models, "two", 1, sequence_start=True)
        for sequence in (1, 2):
            assert add(models, "one", sequence, sequence_end=True) == 2
        assert add(models, "two", 2, sequence_start=True) == 1
        for name, sequence in itertools.product(("one", "two"), range(1, 11)):
            with contextlib.suppress(TritonError):  # Triton waits for them before it exits.
                add(models, name, sequence, sequence_end=True)


def test_idle_models_give_their_weights_up_to_the_budget(tmp_path):
    chains, feeds = [weighty.layers(range(24)) for _ in range(3)], weighty.features(2)
    with serving(tmp_path, "--backend-config=memplan,memory=30MiB") as models:
        for name, model in enumerate(chains):
            models.load(str(name), model, dims={"n": (1, 4)}, threads=1)
        for name, model in [*enumerate(chains)] * 2:
            check_answers(model, [feeds], [models.infer(str(name), feeds)])
            assert 24 << 20 <= weighty.mapped_bytes(tmp_path, models.server.process) <= 30 << 20


def test_unloading_gives_all_back(models):
    models.load("unloaded", perceptron())
    for _ in range(2):
        models.infer("unloaded", rows(4))
        maps = Path(f"/proc/{models.server.process}/maps")
        weights = maps.read_text().count("/weights")
        models.call("repository/models/unloaded/unload", {})
        assert not any(own["is_open"] for own in models.sessions() if "/unloaded/" in own["model"])
        assert models.metric("runs", "unloaded") is None
        assert maps.read_text().count("/weights") < weights
        models.call("repository/models/unloaded/load", {})


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('input {name: "z" data_type: TYPE_FP32 dims: 16}', "the model has no input"),
        ('input {name: "x" data_type: TYPE_INT32 dims: 16}', "the model has it as TYPE_FP32"),
        (
            'max_batch_size: 2 input {name: "x" data_type: TYPE_FP32 dims: 16 allow_ragged_batch: true}',
            "allow_ragged_batch",
        ),
        ('parameters {key: "state" value {string_value: "x=y"}}', "needs sequence_batching"),
        ('parameters {key: "intra_op_thread_count" value {string_value: "two"}}', "no number"),
        ('parameters {key: "dims" value {string_value: "m=1..4"}}', "no input uses a dim"),
        ('default_model_filename: "other.onnx"', "has no other.onnx"),
        (
            'optimization {execution_accelerators {cpu_execution_accelerator {name: "openvino"}}}',
            "does not support",
        ),
    ],
)
def test_wrong_configuration_names_its_cause(models, config, cause):
    with pytest.raises(TritonError, match=cause):
        models.load(f"wrong{abs(hash(config))}", perceptron(SMALL), config)


def test_bad_budget_is_refused(tmp_path):
    with (
        serving(tmp_path, "--backend-config=memplan,memory=much") as models,
        pytest.raises(TritonError, match="backend's memory"),
    ):
        models.load("any", perceptron(SMALL))
