"""Plans whose weights pass through a window of the arena."""

import itertools
import json
import random
import re

import memplan
import pytest
from support.serving import floats
from support.weighty import MIB, ROWS, WIDTH, embedded, layers, looped
from support.workspace import parse


def held(profile):
    return profile["arena_bytes"] + profile["resident_weight_bytes"]


def lowest(ws, model, *flags):
    error = ws.cli("plan", ws.write(model), "--memory", "1", *flags, status=3).stderr
    return int(re.search(r"lowest --memory that is possible is .* \((\d+) bytes", error)[1])


def test_limit_that_holds_all_changes_nothing(ws):
    model = layers(range(4))
    assert ws.plan(model, "--dim n=1 --memory 5MiB").profile == ws.plan(model, "--dim n=1").profile


@pytest.mark.parametrize(("limit", "window", "streamed"), [(7.5, 2, 7), (2.5, 2, 12), (1.5, 1, 12)])
def test_no_more_is_streamed_than_the_limit_needs(ws, limit, window, streamed):
    profile = ws.plan(layers(range(12)), f"--dim n=1..8 --memory {limit}MiB").profile
    assert held(profile) <= limit * MIB
    assert (profile["window_bytes"], len(profile["streamed"])) == (window * MIB, streamed)


def test_each_weight_arrives_while_another_is_read_and_those_that_stay_are_spread(ws):
    streamed = ws.plan(layers(range(12)), "--dim n=1 --memory 8.5MiB").profile["streamed"]
    assert [weight["name"] for weight in streamed] == ["w2", "w4", "w6", "w8", "w10", "w11"]
    for earlier, weight in itertools.pairwise(streamed):
        assert weight["fetch_step"] <= earlier["first_step"]


def test_weight_that_is_read_far_apart_is_the_last_to_be_streamed(ws):
    profile = ws.plan(layers([0, 1, 2, 3, 4, 5, 0]), "--dim n=1 --memory 3.5MiB").profile
    assert "w0" not in [weight["name"] for weight in profile["streamed"]]


@pytest.mark.parametrize("seed", range(8))
def test_lowest_limit_is_the_lowest_that_works(ws, seed):
    model = layers(random.Random(seed).choices(range(9), k=14))
    limit = lowest(ws, model, "--dim", "n=1..5")
    assert held(ws.plan(model, f"--dim n=1..5 --memory {limit}").profile) <= limit
    ws.output.unlink()
    ws.cli("plan", ws.model, "--dim", "n=1..5", "--memory", limit - 1, "-o", ws.output, status=3)
    assert not ws.output.exists()


def test_table_that_is_only_gathered_from_needs_no_window(ws):
    profile = ws.plan(embedded(2), "--dim n=1 --memory 3MiB").profile
    (table,) = profile["streamed"]
    assert (table["name"], table["indices"], table["offset"]) == ("table", "ids", None)
    assert profile["window_bytes"] == 0


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Gather<axis = 1>(table, ids)",
        "next = Abs(ids)  y = Gather(table, next)",
        "rows = Gather(table, ids)  y = Gemm<transB = 1>(rows, table)",
    ],
    ids=["columns", "computed indices", "tied"],
)
def test_table_of_which_more_may_be_read_is_needed_whole(ws, nodes):
    model = parse(f"(int64[3] ids) => (float[a, b] y) {{ {nodes} }}", table=floats(ROWS, WIDTH))
    assert lowest(ws, model) > ROWS * WIDTH * 4


def test_stages_share_one_window_and_a_loops_weights_stay_longest(ws):
    profile = ws.plan(looped(), "--dim n=1..4 --memory 4.5MiB").profile
    streamed = {own["name"] for stage in profile["stages"] for own in stage["profile"]["streamed"]}
    assert streamed == {"w0", "w1", "w2", "w3", "w6", "w7"}
    assert held(profile) <= 4.5 * MIB


def test_resolving_moves_the_window_down_and_keeps_the_schedule(ws):
    ranged = ws.plan(layers(range(6)), "--dim n=1..256 --memory 4MiB").profile
    exact = ws.resolve("n=2").profile
    lower = ranged["arena_bytes"] - exact["arena_bytes"]
    assert lower > 0
    assert exact["streamed"] == [
        own | {"offset": own["offset"] - lower} for own in ranged["streamed"]
    ]


def test_summary_inspect_and_report_show_it(ws):
    profile = ws.plan(embedded(6), "--dim n=1 --memory 4.5MiB").profile
    assert json.loads(ws.cli("inspect", ws.output, "--json").stdout)["profiles"] == [profile]
    assert (
        "2.00 MiB stay; each run reads 4.00 MiB through a window of 2.00 MiB; of 8.00 MiB in tables"
        in ws.cli("inspect", ws.output).stdout
    )
    ws.cli("report", ws.output, "-o", "report.html")
    assert (ws.folder / "report.html").read_text().count('"relation":"a streamed weight"') == 4


def test_python_gives_the_schedule_and_the_lowest_limit(ws):
    plan = memplan.plan(layers(range(6)), dims={"n": 1}, memory="3.5MiB")
    assert [weight.bytes for weight in plan.profiles[0].streamed] == [MIB] * 5
    with pytest.raises(memplan.BudgetError, match="lowest --memory") as raised:
        memplan.plan(layers(range(6)), dims={"n": 1}, memory="1MiB")
    assert raised.value.budget_bytes == MIB < raised.value.needed_bytes < 1.1 * MIB
