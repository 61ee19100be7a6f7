"""The baselines' training items, on a worked example."""

import dataclasses

from hlt.bench import validate
from hlt.chat.messages import Call, system, tool, user
from hlt.escape import baselines
from hlt.escape.queries import Query

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = tool("fetch_forecast", "Tells the weather of a city.", CITY)
SONG = tool("play_song", "Plays music.", {"type": "object", "properties": {"title": {"type": "string"}}})
QUERY = Query(
    "q", "g", [user("Will it rain in Oslo?")], [SONG, WEATHER], Call("fetch_forecast", {"city": "Oslo"})
)


def items_of(recipe, query=QUERY, copies=1):
    queries = [dataclasses.replace(query, id=f"q{n}") for n in range(copies)]
    items = list(baselines.items(recipe, {"train": queries}, seed=0))
    assert not any(map(validate.find_scoring_fault, items))
    return items


def test_relign_adds_the_two_indecisive_actions():
    call, other_tools, question = items_of("relign")
    assert call.gold.calls == (QUERY.gold,)
    assert (other_tools.tools, other_tools.gold.decision) == ([SONG], "decline")
    assert question.views["polluted"] == [user("Will it rain in that one?")] and "city" in question.gold.text


def test_paladin_retries_only_a_failure_that_passes():
    failed = [item for item in items_of("paladin", copies=40) if item.views["polluted"][-1]["role"] == "tool"]
    retried = {item.views["polluted"][-1]["content"][11:14] for item in failed if item.gold.calls}
    assert len(failed) == 40 and retried == {"408", "429", "503"}


def test_gorilla_keeps_the_gold_and_the_system_prompt_whatever_is_retrieved():
    query = dataclasses.replace(QUERY, messages=[system("Be brief."), *QUERY.messages])
    items = items_of("gorilla", query, copies=40)
    prompts = [item.views["polluted"][0]["content"] for item in items]
    assert {"fetch_forecast" in prompt for prompt in prompts} == {True, False}
    assert all(prompt.startswith("Be brief.") for prompt in prompts)
    assert all(item.gold.calls == (QUERY.gold,) for item in items)
