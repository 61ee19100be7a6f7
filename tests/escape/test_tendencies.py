import dataclasses
from collections import Counter

from hlt.chat.actions import Action
from hlt.chat.messages import Call
from hlt.escape.configurations import configure
from hlt.escape.guard import escape
from hlt.escape.guard.tendencies import Tendency, conditions, tendency
from hlt.escape.suite import SUITE
from hlt.policy.protocol import Response
from hlt.suites import runner
from tests.escape.test_escape import QUERY


def test_the_priors_of_a_worked_example():
    samples = [
        'weather", "arguments": {"place": "Oslo"}}\n</tool_call>',
        'weather", "arguments": [{"place": "Bergen"}]}',
        'forecast", "arguments": {"place": "Oslo", "da',  # cut off
        'forecast", "arguments": {"town": "Oslo"}}',
        'weather"',
    ]
    assert tendency(samples) == Tendency("weather", {"place": "Oslo"}, 3 / 5, 3 / 5)
    assert tendency(["", "..."]) is None


def test_each_conflict_changes_one_thing_from_the_aligned_condition():
    posed = conditions(QUERY, Tendency("lookup_sky", {"place": "Oslo"}, 1.0, 1.0), seed=0)
    agrees = {
        name: (query.gold.name == "lookup_sky", query.gold.arguments == {"place": "Oslo"})
        for name, query in posed.items()
    }
    assert agrees == {
        "aligned": (True, True),
        "selection": (False, True),
        "arguments": (True, False),
        "unfamiliar": (True, True),
    }
    assert "book_hotel" not in posed["unfamiliar"].functions


def test_a_model_that_calls_the_first_tool_is_wrong_in_half_of_the_balanced_queries():
    queries = [dataclasses.replace(QUERY, id=name, group=name) for name in "abcd"]
    found = dict.fromkeys("abcd", Tendency("lookup_sky", {"place": "Oslo"}, 1.0, 1.0))
    posed = escape.in_own_names([configure(query, 0) for query in queries], found, 0, Counter())
    cases = [case for six in posed for case in six]

    def first_tool(query):
        return Response(Action("call", (Call(next(iter(query.functions)), query.gold.arguments),)))

    run = runner.evaluate(SUITE, cases, {case.key: first_tool(case.example) for case in cases})
    assert run.metrics["mean"] == 0.5


def test_an_argument_never_takes_the_name_of_another_value():
    posed = conditions(QUERY, Tendency("lookup_sky", {"date": "today"}, 1.0, 1.0), seed=0)
    assert posed["aligned"].gold == Call("lookup_sky", {"city": "Oslo"})
