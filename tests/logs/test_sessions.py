"""Logs in which a session is spread over many records, and folders that hold hlt's own files."""

import itertools
import json
import random
import typing
from collections import Counter, defaultdict

import pytest
from openai.types import responses

import hlt
from hlt.logs import read_conversations
from tests.runs import ROOT

CLEAN = ROOT / "tests/logs/layouts/clean.jsonl"
RECORDS = [json.loads(line) for line in CLEAN.read_text().splitlines()]
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
TOOL = {"type": "function", "name": "get_order", "description": "Look up an order.", "parameters": SCHEMA}
POLICY = {"role": "system", "content": "You work for a shop."}


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def messages_in(source, **options):
    return [found.messages for found in read_conversations(str(source), **{"strict": True} | options)]


def exchange(order):
    call = {"id": order, "function": {"name": "get_order", "arguments": json.dumps({"order_id": order})}}
    return [
        {"role": "user", "content": f"Where is order {order}?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": order, "content": '{"status": "sent"}'},
        {"role": "assistant", "content": "It has been sent."},
    ]


def windows(session, pinned=()):
    """The requests of a client that keeps two earlier exchanges. All sessions begin and end with small talk."""
    hello = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "How can I help?"}]
    exchanges = [hello, *(exchange(f"S{session}-{1000 + n}") for n in range(6)), hello]
    for at, current in enumerate(exchanges):
        kept = [POLICY, *(pinned if at > 2 else ()), *itertools.chain(*exchanges[max(at - 2, 0) : at])]
        for end in range(1, len(current), 2):
            yield {"messages": kept + current[:end], "tools": [TOOL], "response": current[end]}


@pytest.mark.parametrize(
    ("ids", "pinned"),
    [
        (lambda session: {"session_id": f"s{session}"}, ()),
        (lambda session: {"metadata": {"conversationId": session}, "trace_id": random.random()}, ()),
        (lambda session: {}, ()),
        (lambda session: {"session_id": "proxy"}, [{"role": "user", "content": "Earlier turns were cut."}]),
    ],
    ids=["session_id", "nested", "overlap", "pinned"],
)
def test_the_windows_of_a_session_share_a_split(tmp_path, ids, pinned):
    log = [request | ids(session) for session in range(8) for request in windows(session, pinned)]
    random.Random(0).shuffle(log)
    groups = defaultdict(set)
    for found in read_conversations(write(tmp_path / "log.jsonl", log)):
        session = json.dumps(found.messages).partition("order S")[2][0]
        groups[session].add(found.group or found.id)
    assert [len(names) for names in groups.values()] == [1] * 8
    assert len(set.union(*groups.values())) == 8


@pytest.mark.parametrize(
    "key", ["session_id", "sessionId", "conversationId", "chat_id", "trace_id", "ThreadID"]
)
@pytest.mark.parametrize("form", ["lines", "array", "two files"])
def test_turns_of_overlapping_sessions_are_sorted_out(tmp_path, key, form):
    sessions = [[turn | {key: at} for turn in record["messages"]] for at, record in enumerate(RECORDS)]
    turns = [turn for layer in itertools.zip_longest(*sessions) for turn in layer if turn]
    files = {"lines": [turns], "array": [[turns]], "two files": [turns[:14], turns[14:]]}[form]
    for day, records in enumerate(files):
        write(tmp_path / f"day-{day}.jsonl", records)
    write(tmp_path / "tools.json", [RECORDS[0]["tools"]])
    assert messages_in(tmp_path) == messages_in(CLEAN)


def said(role, text):
    return {"type": "message", "role": role, "content": [{"type": "output_text", "text": text}]}


def stored_conversation(name):
    call = {
        "type": "function_call",
        "call_id": "1",
        "name": "get_order",
        "arguments": f'{{"order_id": "{name}"}}',
    }
    steps = [
        ("Where is my order?", said("assistant", "Which one?")),
        (f"It is {name}.", call),
        (
            [{"type": "function_call_output", "call_id": "1", "output": "Sent."}],
            said("assistant", "It is sent."),
        ),
    ]
    for time, (given, output) in enumerate(steps):
        request = {"conversation": {"id": name} if time else name, "input": given, "tools": [TOOL]}
        yield {
            "request": request,
            "response": {"id": f"{name}/{time}", "created_at": time, "output": [output]},
        }


@pytest.mark.parametrize("order", [1, -1])
def test_responses_that_share_a_conversation_are_joined(tmp_path, order):
    log = list(itertools.chain(*zip(*map(stored_conversation, ["A-1", "B-2"]), strict=True)))[::order]
    found = messages_in(write(tmp_path / "log.jsonl", log))[::order]
    assert [[message["content"] for message in messages] for messages in found] == [
        ["Where is my order?", "Which one?", f"It is {name}.", "", "Sent.", "It is sent."]
        for name in ("A-1", "B-2")
    ]


def test_history_that_is_not_in_the_log_is_a_bad_record(tmp_path):
    first = {"input": "Hi.", "response": {"output": [said("assistant", "Hello.") | {"id": "msg_1"}]}}
    again = [said("user", "Hi."), {"type": "item_reference", "id": "msg_1"}, said("user", "Bye.")]
    lost = [
        {"input": [{"type": "item_reference", "id": "msg_2"}, *again]},
        {"conversation": "c", "input": "Yes."},
    ]
    problems = Counter()
    [found] = messages_in(
        write(tmp_path / "log", [first, {"input": again}, *lost]), strict=False, problems=problems
    )
    assert [message["content"] for message in found] == ["Hi.", "Hello.", "Bye."] and problems.total() == 2


def test_every_item_that_openais_sdk_knows_is_read(tmp_path):
    members = typing.get_args(typing.get_args(responses.ResponseInputItem)[0])
    kinds = {kind for member in members for kind in typing.get_args(member.model_fields["type"].annotation)}
    calls = {"custom_tool": {"name": "sql", "input": "SELECT 1"}, "shell": {"action": {"commands": ["ls"]}}}
    calls |= {"local_shell": {"action": {"command": ["ls"]}}, "apply_patch": {"operation": {"path": "a"}}}
    spoken = ("message", "function_call", "tool_search_output", *calls)
    items = [{"type": kind} for kind in kinds if isinstance(kind, str) and not kind.startswith(spoken)]
    items += [{"type": "of_tomorrow", "id": "1"}, {"type": "tool_search_output", "tools": [TOOL]}]
    for kind, fields in calls.items():
        items += [{"type": f"{kind}_call", "call_id": kind} | fields]
        items += [{"type": f"{kind}_call_output", "call_id": kind, "output": "Ran."}]
    tools = [{"type": "custom", "name": "sql"}, *({"type": kind} for kind in list(calls)[1:])]
    record = {"input": [said("user", "Go."), *items], "output": [said("assistant", "Done.")], "tools": tools}
    [found] = read_conversations(write(tmp_path / "log", [record]), strict=True)
    called = [
        call["function"]["name"] for message in found.messages for call in message.get("tool_calls", ())
    ]
    assert called == ["sql", "shell", "local_shell", "apply_patch"] and len(found.messages) == 10
    assert [tool["function"]["name"] for tool in found.tools] == [*called, "get_order"]


def test_workdirs_under_the_source_are_not_read(tmp_path):
    logs = tmp_path / "logs"
    logs.mkdir()
    write(logs / "log.jsonl", RECORDS)
    hlt.run("export:data", logs / "runs/data", {"data.source": logs, "data.split": "all"})
    assert hlt.run("audit", tmp_path / "audit", {"data.source": logs})["conversations"] == len(RECORDS)
    write(logs / "runs/data/mine.jsonl", RECORDS[:1])
    assert messages_in(logs / "runs/data") == messages_in(CLEAN)[:1]
