"""What a log says beside its turns, and what the reader does when some of it is lost."""

import json
import random
from collections import Counter

import pytest

from hlt.errors import UserError
from hlt.logs import read_conversations
from tests.logs.test_layouts import CLEAN, EXPECTED, chained_responses, content, requests

MESSAGES, TOOLS = CLEAN[0]["messages"], CLEAN[0]["tools"]


@pytest.fixture
def read(tmp_path):
    def read(log, **options):
        (tmp_path / "log").write_text(log if isinstance(log, str) else "\n".join(map(json.dumps, log)))
        return list(read_conversations(str(tmp_path / "log"), **options))

    return read


@pytest.mark.parametrize(
    ("mark", "masked"),
    [
        *((mark, {2}) for mark in ({"weight": 0}, {"weight": 0.0}, {"loss": False}, {"loss_scale": "0"})),
        *((mark, {2}) for mark in ({"train": False}, {"step_loss_mask": 0}, {"masked": True})),
        *((mark, set()) for mark in ({"weight": 1}, {"weight": None}, {"loss": True}, {"masked": False})),
    ],
)
def test_a_turn_that_is_not_to_be_learnt_is_masked_and_stays(read, mark, masked):
    [found] = read(
        [CLEAN[0] | {"messages": [*MESSAGES[:2], MESSAGES[2] | mark, MESSAGES[3] | mark, *MESSAGES[4:]]}]
    )
    assert found.masked == masked and found.messages == EXPECTED[0][0]


def test_a_mark_survives_joining_and_merging(read):
    call = {"role": "tool_call", "content": '{"name": "find_rental", "arguments": {}}', "loss": False}
    assert read([[MESSAGES[1], {"role": "assistant", "content": "Looking."}, call]])[0].masked == {1}
    assert read([{"messages": MESSAGES[:2], "response": MESSAGES[2] | {"weight": 0}}, CLEAN[0]])[
        0
    ].masked == {2}
    assert read([CLEAN[0] | {"weight": 0}])[0].masked == {2, 4, 6, 8, 10, 12, 14}


@pytest.mark.parametrize(
    ("fields", "success"),
    [
        *(
            (fields, True)
            for fields in ({"reward": 1.0}, {"isSuccess": True}, {"metadata": {"passed": "true"}})
        ),
        *((fields, False) for fields in ({"reward": 0}, {"reward": -1}, {"resolved": False}, {"success": 0})),
        *((fields, False) for fields in ({"outcome": "failure"}, {"success": True, "info": {"reward": 0.0}})),
        *((fields, None) for fields in ({"reward": 0.6}, {"reward": 4}, {"score": 0}, {"status": "success"})),
    ],
)
def test_a_runs_own_verdict(read, fields, success):
    assert read([CLEAN[0] | fields])[0].success is success


def withdrawing(record):
    """From the third request on, the first tool is gone."""
    for number, (history, reply) in enumerate(requests(record)):
        yield {"messages": history, "response": reply, "tools": TOOLS[number >= 2 :]}


def withdrawing_responses(record):
    for number, one in enumerate(chained_responses(record)):
        yield one | {"request": one["request"] | {"tools": TOOLS[number >= 2 :]}}


def withdrawing_unanswered(record):
    yield from (one | {"response": None} for one in withdrawing(record))
    yield record


@pytest.mark.parametrize("write", [withdrawing, withdrawing_responses, withdrawing_unanswered])
@pytest.mark.parametrize("seed", range(3))
def test_each_turn_has_its_requests_tools_in_any_order(read, write, seed):
    log = [one for record in CLEAN for one in write(record)]
    random.Random(seed).shuffle(log)
    found = read(log, strict=True)
    assert sorted(str(one.messages) for one in found) == sorted(str(messages) for messages, _ in EXPECTED)
    for one in found:
        assert [len(one.tools_at(turn)) for turn in range(2, 15, 2)] == [3, 3, 2, 2, 2, 2, 2]
        assert len(one.tools) == 3


def test_which_copy_of_a_request_stays_does_not_depend_on_order(read):
    bare = {"messages": MESSAGES[:-1], "response": MESSAGES[-1], "trace_id": "t"}
    log = [bare, bare | {"tools": TOOLS, "reward": 0}]
    for [found] in (read(log), read(log[::-1])):
        assert (found.tools, found.success) == (EXPECTED[0][1], False)


@pytest.mark.parametrize("fields", [{}, {"model": "m"}, {"session_id": "s"}])
def test_a_finished_conversation_absorbs_all_its_requests(read, fields):
    log = [record | fields for record in (CLEAN[0], *withdrawing(CLEAN[0]))]
    assert content(read(log)) == content(read(log[::-1])) == EXPECTED[:1]


SPOKEN = [turn for turn in MESSAGES if turn["role"] != "tool" and turn["content"]]
CALLS = [{"name": "find_rental", "input": {}}]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [*SPOKEN[:2], SPOKEN[2] | {"toolUses": CALLS}]},
        {"messages": [*SPOKEN[:2], SPOKEN[2] | {"metadata": {"tool_calls": CALLS}}]},
        {"messages": SPOKEN, "tool_calls": CALLS},
        {"messages": [*SPOKEN[:2], {"role": "assistant", "content": [{"type": "toolCall"} | CALLS[0]]}]},
        {"messages": [*SPOKEN[:2], {"type": "tool_use"} | CALLS[0], SPOKEN[2]]},
        {"messages": [turn | {"tool_calls": None} for turn in MESSAGES]},
        {"messages": [turn | {"tool_calls": None} for turn in MESSAGES if turn["role"] != "tool"]},
    ],
)
def test_a_log_whose_calls_were_dropped_is_an_error(read, record):
    with pytest.raises(UserError, match=r"tools were called.*line 2"):
        read([SPOKEN, record])
    problems = Counter()
    assert content(read([CLEAN[1], record], problems=problems))[0] == EXPECTED[1] and problems.total() == 1
    assert len(read([SPOKEN])) == 1


def test_no_warning_quotes_a_value(read, capsys):
    secret = "hunter2-Zk9"
    spoilt = [
        *(secret, {secret: 1}, [MESSAGES[1], secret], [{"role": secret, "content": ""}]),
        [{"role": "user", "content": [{"type": secret}]}],
        [{"role": "assistant", "tool_calls": [secret]}],
        {"messages": [{"type": secret, "content": ""}]},
        {"traceId": "t", "attributes": [{"key": "a", "value": {"intValue": secret}}]},
    ]
    problems = Counter()
    read([CLEAN[0], *spoilt], problems=problems)
    assert problems.total() == len(spoilt) and "hunter" not in capsys.readouterr().err + str(problems)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("spoil", "kept"),
    [
        (lambda text: text[:-40], [0, 1]),
        (lambda text: text.replace('"id": 1,', '"id": 1'), [0, 2]),
        (lambda text: text.replace('"id": 0,', '"id": 0'), [1, 2]),
        (lambda text: text.replace('"page": 1', '"page": '), [0, 1, 2]),
    ],
    ids=["cut", "middle", "first", "after"],
)
def test_a_broken_object_around_records_loses_only_the_broken_ones(read, indent, spoil, kept):
    records = [{"id": number} | record for number, record in enumerate(CLEAN)]
    problems = Counter()
    found = read(
        spoil(json.dumps({"kind": "list", "data": records, "page": 1}, indent=indent)), problems=problems
    )
    assert content(found) == [EXPECTED[number] for number in kept] and problems.total() == 3 - len(kept)
