"""ONNX's own operator tests give the same through our table as through stock's."""

import warnings

import memplan
import pytest
from onnx.backend.test.case.node import collect_testcases
from support.ort_c_api import OF_PYPI, Api, is_same, outcome

pytestmark = [pytest.mark.long, pytest.mark.unsanitized]


def answer(api, case):
    graph = case.model.graph
    given = zip(graph.input, case.data_sets[0][0], strict=False)
    feeds = {value.name: array for value, array in given if array is not None}
    # Without that, they are too small for a plan.
    with api.session(
        case.model.SerializeToString(), ("AddSessionConfigEntry", "memplan.memory", "1GiB")
    ) as session:
        return session.run(feeds, [value.name for value in graph.output])


def test_operator_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases(None) if case.data_sets]
    stock, ours = Api(OF_PYPI, is_ours=False), Api(OF_PYPI, is_ours=True)
    differing, answered, planned = [], 0, 0
    for case in cases:
        theirs, again = (outcome(lambda case=case: answer(stock, case)) for _ in range(2))
        if not is_same(again, theirs):
            continue  # It draws random numbers.
        if not is_same(outcome(lambda case=case: answer(ours, case)), theirs):
            differing.append(case.name)
        if isinstance(theirs, list):
            answered, planned = answered + 1, planned + (memplan.stats()[-1].stock_runs == 0)
    print(f"{len(cases)} cases, of which stock answers {answered}, and plans {planned}")
    assert differing == []
    assert planned > 0.9 * answered > 1000
