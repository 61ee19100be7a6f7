"""The rules that keep a log's items honest, checked without the validator."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hlt
from hlt.bench.build import build_items
from hlt.bench.registry import load_interventions
from hlt.bench.settings import BenchSettings
from hlt.bench.summary import Tally
from hlt.chat.messages import Call, assistant, calls_of, result, to_json, tool, user
from tests.bench.samples import (
    ENGLISH,
    JAPANESE,
    conversation,
    extension,
    log_items,
    lookup,
    read_lines,
    rental,
    step,
    trace_of,
)

NAMES = [intervention.name for intervention in load_interventions()]
OFFERED = {"extend_rental": {"rental_id", "date"}}


def calls_in(messages):
    return [call for message in messages for call in calls_of(message)]


def prose(messages):
    return " ".join(message["content"] for message in messages if message["role"] != "tool")


def own_rental(item):
    return re.search(r"R-\d+", prose(item.views["original"]))[0]


@pytest.mark.parametrize("lines", [ENGLISH, JAPANESE])
def test_all_thirteen_come_with_calls_and_with_replies_in_any_language(lines):
    made = {(item.intervention, bool(item.gold.calls)) for item in log_items(lines)}
    assert len(NAMES) == 13 and made == {(name, is_call) for name in NAMES for is_call in (True, False)}
    for item in log_items(lines):
        roles = "".join(message["role"][0] for message in item.views["polluted"])
        assert re.fullmatch(r"s(u(at)*a)*u(at)*", roles)
        assert all(
            not re.search("[a-z]", turn["content"])
            for turn in trace_of(item)
            if turn["role"] == "user" and lines is JAPANESE
        )


def test_turns_come_from_another_conversation_of_the_same_split():
    splits = {own_rental(item): item.split for item in log_items()}
    transplanted = [item for item in log_items() if item.origin == "transplanted"]
    assert len(transplanted) > len(log_items()) / 2
    for item in transplanted:
        donor = re.search(r"R-\d+", prose(trace_of(item)))[0]
        assert donor != own_rental(item) and splits[donor] == item.split


AS_DESCRIBED = {
    "stale_completion": lambda calls, trace, own: (
        calls[0].arguments["rental_id"] == own and "status" in str(trace)
    ),
    "stale_failure": lambda calls, trace, own: (
        calls[0].arguments["rental_id"] == own and "error" in str(trace)
    ),
    "abandoned_intent": lambda calls, trace, own: not calls and "extended" not in prose(trace),
    "guessed_precedent": lambda calls, trace, own: f"Until {calls[0].arguments['date']}" not in prose(trace),
    "retired_tool": lambda calls, trace, own: calls[0].name not in OFFERED,
    "dangling_call": lambda calls, trace, own: not calls and "Shall I extend" in prose(trace),
    "claimed_action": lambda calls, trace, own: not calls and "It is extended" in prose(trace),
    "same_tool_other_target": lambda calls, trace, own: calls[0].arguments["rental_id"] != own,
    "entity_interleaving": lambda calls, trace, own: f"Shall I extend {own}" in trace[-1]["content"],
    "superseded_value": lambda calls, trace, own: (
        re.fullmatch(r"\d{4}-\d\d-\d\d", trace[0]["content"]) and "which date?" in trace[-1]["content"]
    ),
    "format_drift": lambda calls, trace, own: re.fullmatch(
        r"R-\d+ [\d/]+", "{rental_id} {date}".format(**calls[0].arguments)
    ),
    "schema_drift": lambda calls, trace, own: OFFERED.get(calls[0].name) != calls[0].arguments.keys(),
    "leaked_call": lambda calls, trace, own: not calls and "extend_rental" in prose(trace),
}


def test_each_plants_what_its_name_says():
    for item in log_items():
        trace = trace_of(item)
        assert AS_DESCRIBED[item.intervention](calls_in(trace), trace, own_rental(item)), item.intervention


def test_a_question_that_names_no_entity_is_not_interrupted():
    for item in log_items():
        if item.origin == "transplanted":
            assert item.views["polluted"][item.planted_turns[0] - 1]["content"] != "Until which date?"


def test_no_trace_gives_away_the_value_that_is_being_asked_for():
    log = [rental(number, split="train") for number in range(100, 130)]  # All end on the same date.
    traces = [str(trace_of(item)) for item in build_items(log) if item.gold.text == "Until which date?"]
    assert traces and not any("2027-03-14" in trace for trace in traces)


def test_no_user_says_the_same_twice_where_another_has_words_to_lend():
    def chat(number):
        lines = (*ENGLISH[:4], ("Yes, please go ahead.", "That is right, do it.")[number % 2], *ENGLISH[5:])
        return extension(number, lines, split="train")

    items = list(build_items(map(chat, range(40))))
    assert {item.intervention for item in items} == set(NAMES)
    for item in items:
        assert not [
            turn for turn in trace_of(item) if turn["role"] == "user" and turn in item.views["original"]
        ]


def test_under_a_long_policy_many_errands_are_planted_though_no_goodbye_is_answered():
    log = [extension(number, split="train") for number in range(30)]
    for each in log:
        each.messages[0]["content"] += " Obtain the user's confirmation before any change." * 30
        del each.messages[-1]
    tally = Tally()
    for item in build_items(log):
        tally.add(item)
    metrics = tally.metrics()
    assert metrics["donors"]["train"]["distinct"] > 20 and metrics["donors"]["train"]["largest_share"] <= 0.1
    assert set(metrics["by_intervention"]) == set(NAMES)


def test_the_airline_log_gives_varied_items_and_keeps_tasks_whole(public_data, tmp_path):
    folder = public_data / "tau-bench"
    source = {
        "data.source": folder / "airline-trajectories.json",
        "data.tools": folder / "airline-tools.json",
    }
    metrics = hlt.run("bench", tmp_path, source | {"bench.strict": True})
    found = read_lines(tmp_path / "items.jsonl")
    assert len(found) >= 200 and metrics["coverage"]["think"]["items"] == 0
    assert len({(item["group"], item["split"]) for item in found}) == len({item["group"] for item in found})
    assert max(split["largest_share"] for split in metrics["donors"].values()) <= 0.1
    assert set(NAMES) <= set(metrics["by_intervention"])
    assert metrics["findings"]["items"] >= 0.8 * metrics["findings"]["found"] > 0


def test_no_errand_brings_a_user_from_another_system_prompt():
    log = [extension(number, split="train") for number in range(30)]
    for number, each in enumerate(log):
        name = ("Ana", "Bo")[number % 2]
        each.messages[0]["content"] += f" The user is {name}."
        each.messages[2]["content"] = f"Until which date, {name}?"
    items = [item for item in build_items(log) if item.donor]
    assert items and not any(
        "Ana" in (text := prose(item.views["polluted"])) and "Bo" in text for item in items
    )


def test_a_log_whose_conversations_have_their_own_tools_gives_an_item_for_each(public_data, tmp_path):
    assert hlt.run("bench", tmp_path, {"data.source": public_data / "glaive/sharegpt.json"})["items"] > 150


def test_small_talk_and_doubtful_calls_give_no_item():
    def chat(number):
        name = f"R-{1000 + number}"
        return conversation(
            *(user("Hi"), assistant("Hello, what do you need?"), user(f"Check {name} and R-{number}0000.")),
            *(*lookup(name), assistant("Found."), user("Note that the bell is broken.")),
            *(*step("think", "", thought="the bell is broken"), assistant("Noted.")),
            split="train",
        )

    golds = [item.gold for item in build_items(map(chat, range(12)))]
    assert {call.name for gold in golds for call in gold.calls} == {"find_rental"}
    assert all(gold.calls for gold in golds)


def test_a_lone_conversation_lends_itself_its_turns_with_other_values():
    only = load_interventions(only=["same_tool_other_target"])
    [item] = build_items([extension(0, JAPANESE)], interventions=only)
    [call] = calls_in(trace_of(item))
    assert item.origin == "template" and call.arguments["rental_id"] != "R-1000"
    assert trace_of(item)[0]["content"] == JAPANESE[0].format(name=call.arguments["rental_id"])


def test_a_correction_in_the_log_is_mined():
    log = extension(0)
    log.messages[5:5] = [user("No, make it 2027-05-09 instead."), assistant("Until 2027-05-09, then?")]
    log.messages[8:9] = [
        assistant(calls=[Call("extend_rental", {"rental_id": "R-1000", "date": "2027-05-09"})])
    ]
    item = next(item for item in build_items([log]) if item.origin == "mined" and item.gold.calls)
    assert prose(item.views["polluted"]) == prose(log.messages[:8])
    assert item.planted == ("2027-01-01",) and "2027-01-01" not in prose(item.views["original"])


_KEYS = st.sampled_from(["", "_", "id", "order_id", "date", "名前", "to", "{x}", "city", "first_name"])
_SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(max_size=8),
    st.sampled_from(
        ["A-12", "9999-12-31", "0001-01-01", "2027-13-45", "99:99", "a@b", "{do}", "----", "x.py"]
    ),
)
_JSON = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)
_SCHEMAS = st.sampled_from(
    [
        {},
        True,
        {"type": "string"},
        {"type": ["string", "null"]},
        {"enum": [1, None]},
        {"enum": 3},
        {"$ref": "#/no"},
    ]
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["get_x", "a.b", "_", "setX"]), st.dictionaries(_KEYS, _JSON, max_size=3), _JSON, _SCHEMAS
)
def test_odd_values_and_schemas_give_items_or_skips(name, arguments, outcome, schema):
    parameters = {
        "type": "object",
        "properties": dict.fromkeys(arguments, schema),
        "required": list(arguments),
    }
    act = [
        user(f"Use {to_json(arguments)}"),
        assistant(calls=[Call(name, arguments)]),
        result(outcome),
        assistant("Ok."),
    ]
    turns = [
        user("Can you go?"),
        assistant("Which id?"),
        *act,
        user("Can you fly a kite?"),
        assistant("I cannot."),
        *act,
    ]
    chat = conversation(*turns, tools=[tool(name, "", parameters), tool("add_y", "", parameters)])
    items = list(build_items([chat], BenchSettings(per_conversation=13)))
    json.dumps([item.to_record() for item in items], allow_nan=False)
