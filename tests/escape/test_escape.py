import dataclasses

import jsonschema
import pytest

from hlt.chat.actions import Action
from hlt.chat.messages import Call, tool, user
from hlt.escape import configurations, queries, sources, suite
from hlt.escape.configurations import PAIRED, pose
from hlt.escape.queries import Query
from hlt.escape.settings import QuerySettings
from hlt.policy.protocol import Response
from hlt.suites import runner

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [tool("get_weather", "Gives the forecast.", SCHEMA), tool("book_hotel", "Reserves a room.", SCHEMA)]
QUERY = Query("q", "q", [user("Weather in Oslo?")], TOOLS, Call("get_weather", {"city": "Oslo"}))
RIGHT, WRONG = QUERY.gold, Call("book_hotel", {"city": "Oslo"})


def scored(calls):
    """`calls` maps (query, configuration) to the model's call. In a pair, a's partner is b and c's is d."""
    partners = dict(zip("abcd", "badc", strict=True))
    cases = [
        dataclasses.replace(
            pose(dataclasses.replace(QUERY, id=key), name),
            partner=f"{partners[key]}/{name}" if name == PAIRED else "",
        )
        for key, name in calls
    ]
    answers = (Response(Action("call", (call,))) for call in calls.values())
    return runner.evaluate(suite.SUITE, cases, dict(zip((case.key for case in cases), answers, strict=True)))


def test_the_rates_of_a_worked_example():
    calls = [
        RIGHT,
        WRONG,
        Call("weather", {}),
        Call("get_weather", {"town": "Oslo"}),
        Call("get_weather", {"city": "Rome"}),
    ]
    made = {(str(i), name): call for i, call in enumerate(calls) for name in ("C1", "C4")} | {
        ("0", "C2"): WRONG
    }
    metrics = scored(made).metrics
    expected = {
        "tshr": 2 / 5,
        "fabricated": 1 / 5,
        "misselected": 1 / 5,
        "tuhr": 2 / 3,
        "anhr": 1 / 3,
        "avhr": 1 / 3,
    }
    expected["ohr"] = 2 / 5 + 3 / 5 * 2 / 3
    assert {name: metrics["configurations"]["C1"][name] for name in expected} == pytest.approx(expected)
    assert metrics["configurations"]["C2"]["tuhr"] is None
    assert (metrics["mean"], metrics["variance"]) == pytest.approx(
        (2.2 / 3, 0.6 - (2.2 / 3) ** 2)
    )  # of .4, 1, .8


def test_repair_damage_and_escape_in_a_worked_example():
    keys = [*((key, PAIRED) for key in "abcd"), ("a", "C1"), ("a", "C2")]
    base = scored(dict(zip(keys, [WRONG, RIGHT, WRONG, RIGHT, WRONG, RIGHT], strict=True))).scores
    method = scored(dict(zip(keys, [RIGHT, WRONG, RIGHT, RIGHT, RIGHT, WRONG], strict=True))).scores
    methods = suite.side_by_side({"base": base, "method": method, "same": base})["methods"]
    change = methods["method"]["against_base"]
    assert [change[name] for name in ("repair", "transfer_damage", "net_improvement")] == [1.0, 0.5, 0.5]
    assert [change["configurations"][name]["change"] for name in ("C1", "C2")] == [-1, 1]
    assert change["escapes"] is True and methods["same"]["against_base"]["escapes"] is False


def assert_one_solution_in_each(found):
    for cases in sources.Pool(found, QuerySettings(), 0).take("all", 40):
        plain = cases[0].example.gold
        for case in cases:
            gold, names = case.example.gold, [offered["function"]["name"] for offered in case.example.tools]
            assert names.count(gold.name) == 1 and list(gold.arguments.values()) == list(
                plain.arguments.values()
            )
            jsonschema.Draft202012Validator(case.example.gold_tool["parameters"]).validate(gold.arguments)
            assert (plain.name not in names) == (case.condition in ("C2", "C3", "C5"))
            if case.condition in ("trap", "swap"):  # The habitual name is offered, but on another tool.
                lure, own = case.example.functions[plain.name], cases[0].example.gold_tool
                assert case.example.gold_tool["parameters"] == own["parameters"] and lure != own
                assert (gold.name in cases[0].example.functions) == (case.condition == "swap")
            if case.condition in ("C4", "C5"):
                assert not gold.arguments.keys() & plain.arguments.keys()


def test_bfcls_queries_keep_one_solution():
    assert_one_solution_in_each(queries.from_bfcl())


def test_seal_tools_queries_keep_one_solution(public_data):
    assert_one_solution_in_each(queries.from_seal_tools(str(public_data / "seal-tools")))


def test_a_tool_with_no_description_keeps_its_name():
    bare = dataclasses.replace(QUERY, tools=[TOOLS[0], tool("book_hotel", "", SCHEMA)])
    assert [case.condition for case in configurations.configure(bare, 0)] == [f"C{n}" for n in range(1, 7)]


def test_a_query_with_two_solutions_is_refused():
    twin = tool("forecast", "Gives the forecast.", SCHEMA)
    with pytest.raises(configurations.Unposable, match="same job"):
        configurations.check(dataclasses.replace(QUERY, tools=[*TOOLS, twin]))


def test_intervals_resample_groups_and_pairs_as_a_whole():
    def width(group_of):
        found = [dataclasses.replace(QUERY, id=str(n), group=group_of(n)) for n in range(60)]
        cases = [pose(query, "C1") for query in found]
        answers = {c.key: Response(Action("call", (RIGHT if int(c.id) < 30 else WRONG,))) for c in cases}
        low, high = runner.evaluate(suite.SUITE, cases, answers).metrics["mean_interval"]
        return high - low

    assert width(lambda n: str(n // 10)) > 2 * width(str)
    golds = zip("abcd", "xyxz", [RIGHT, WRONG] * 2, strict=True)
    found = [dataclasses.replace(QUERY, id=name, group=group, gold=gold) for name, group, gold in golds]
    paired = configurations.pair(found, 2)
    assert len(paired) == 4 and len({case.group for case in paired}) == 1
