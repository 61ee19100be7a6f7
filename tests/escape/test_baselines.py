"""The baselines' data and steering, and conflicts in a model's own names, on a worked example."""

import dataclasses

import numpy as np
from etils import epath

from hlt.bench.items import Item
from hlt.chat.messages import Call, tool, user
from hlt.escape.guard import baselines, tendencies
from hlt.escape.queries import Query
from hlt.policy.protocol import Request
from hlt.runtime.files import read_records

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = tool("fetch_forecast", "Tells the weather of a city.", CITY)
SONG = tool("play_song", "Plays music.", {"type": "object", "properties": {"title": {"type": "string"}}})
QUERY = Query(
    "q", "g", [user("Will it rain in Oslo?")], [SONG, WEATHER], Call("fetch_forecast", {"city": "Oslo"})
)


def written(queries, folder):
    baselines.write_items({"train": queries}, 0, epath.Path(folder))
    return {
        name: list(map(Item.from_record, read_records(folder / name / "items.jsonl")))
        for name in baselines.RECIPES
    }


def test_relign_adds_the_two_indecisive_actions(tmp_path):
    call, other_tools, question = written([QUERY], tmp_path)["relign"]
    assert call.gold.calls == (QUERY.gold,)
    assert (other_tools.tools, other_tools.gold.decision) == ([SONG], "decline")
    assert question.views["polluted"] == [user("Will it rain in that one?")] and "city" in question.gold.text


def test_paladin_retries_only_a_failure_that_passes_and_gorilla_keeps_the_gold(tmp_path):
    items = written([dataclasses.replace(QUERY, id=f"q{n}") for n in range(40)], tmp_path)
    after_failure = [item for item in items["paladin"] if item.views["polluted"][-1]["role"] == "tool"]
    retried = {item.views["polluted"][-1]["content"][11:14] for item in after_failure if item.gold.calls}
    assert len(after_failure) == 40 and retried == {"408", "429", "503"}
    assert {"fetch_forecast" in item.views["polluted"][0]["content"] for item in items["gorilla"]} == {
        True,
        False,
    }
    assert all(item.gold.calls == (QUERY.gold,) for item in items["gorilla"])


def test_linsteer_points_from_the_runner_up_to_the_nearest_tool():
    states = {
        "Will it rain in Oslo?": [1.0, 3.0],
        "Plays music.": [4.0, 0.0],
        "Tells the weather of a city.": [0.0, 4.0],
    }

    def hidden(requests):
        return np.array([[states[request.messages[0]["content"]]] for request in requests])

    vector = baselines.ToolSteering(layer=0, scale=0.5).vector(Request(QUERY.messages, QUERY.tools), hidden)
    assert vector.tolist() == [-2.0, 2.0]


def test_elicited_conflicts_give_the_preferred_name_to_a_wrong_tool_in_either_order():
    preferred = tendencies.Tendency("get_weather", {"location": "Oslo"}, 1.0, 1.0)
    for gold_first, place in ((True, 0), (False, -1)):
        posed = {
            case.condition: case.example for case in tendencies.configure(QUERY, preferred, 0, gold_first)
        }
        assert posed["C1"].gold == Call("get_weather", {"location": "Oslo"})
        assert posed["C2"].tools[~place]["function"] == SONG["function"] | {"name": "get_weather"}
        assert "location" not in posed["C4"].gold.arguments
        assert all(query.tools[place]["function"]["name"] == query.gold.name for query in posed.values())


def test_a_tendency_is_read_in_the_syntax_that_the_model_writes():
    sample = "get_weather>\n<parameter=location>\nOslo\n</parameter>\n</function>\n</tool_call>"
    found = tendencies.tendency([sample], opening="<tool_call>\n<function=")
    assert (found.name, found.arguments) == ("get_weather", {"location": "Oslo"})
