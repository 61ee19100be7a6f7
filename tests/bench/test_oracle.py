import pytest

import hlt
from hlt.bench.oracle import oracle_view
from hlt.chat.messages import assistant, number_calls, tool, user
from tests.bench.samples import TOOLS, conversation, lookup, read_lines, step, write_log


def oracle_state(history, request="Thanks."):
    *state, last = oracle_view([*history, user(request)])
    assert last == user(request)
    return state


def said(history):
    return str(oracle_state(history))


def test_the_trace_is_the_users_words_then_the_call_and_result_then_an_acknowledgement():
    history = [user("Check R-1."), *lookup("R-1"), assistant("What a fine bike! It waits for you at Tromsø.")]
    *kept, acknowledgement = oracle_state(history)
    assert kept == number_calls(history[:3])
    assert acknowledgement["role"] == "assistant" and "fine bike" not in acknowledgement["content"]


def test_failed_calls_go_and_the_users_words_stay():
    history = [
        user("Check R-0, my name is Ada."),
        *step("find_rental", {"error": "unknown id"}, rental_id="R-0"),
        assistant("Could you check the id?"),
        user("R-1"),
        *lookup("R-1"),
        assistant("Found."),
    ]
    assert "unknown id" not in said(history)
    assert "Ada" in said(history) and "Tromsø" in said(history)


@pytest.mark.parametrize(
    ("words", "second", "stays"),
    [("Check it again.", "R-1", False), ("Sorry, I meant R-2.", "R-2", False), ("Also R-2.", "R-2", True)],
)
def test_only_the_latest_result_per_entity_stays(words, second, stays):
    first = [user("Check R-1."), *lookup("R-1", "Oslo"), assistant("Found.")]
    state = said([*first, user(words), *lookup(second, "Bergen"), assistant("Found.")])
    assert "Bergen" in state and ("Oslo" in state) == stays


@pytest.mark.parametrize(("name", "stays"), [("extend_rental", False), ("add_day", True)])
def test_a_change_supersedes_an_earlier_one_but_an_addition_does_not(name, stays):
    history = []
    for date, receipt in (("2027-01-01", "first"), ("2027-02-02", "second")):
        history += [
            user("Go on."),
            *step(name, {"receipt": receipt}, rental_id="R-1", date=date),
            assistant("Done."),
        ]
    assert "second" in said(history) and ("first" in said(history)) == stays


def test_a_proposal_that_the_request_answers_is_kept_whole():
    proposal = assistant("It is at Tromsø. A week more is 40 euros. I can book that. Shall I go ahead?")
    assert oracle_state([user("Extend R-1."), *lookup("R-1"), proposal])[-1] == proposal


def test_a_refused_request_does_not_look_open():
    history = [
        user("Extend R-1."),
        *step("extend_rental", "Error: closed", rental_id="R-1"),
        assistant("I cannot."),
        user("Pity."),
        assistant("It is."),
    ]
    assert oracle_state(history) == [history[0], *history[-3:]]


def test_a_failure_that_the_history_ends_on_keeps_its_call():
    history = [user("Add twenty days."), *step("add_days", "Error: busy", days=20), assistant("It is busy.")]
    state = str(oracle_state(history, "Try again."))
    assert "20" in state and "Error: busy" in state and "That is done" not in state


def test_no_history_gives_no_state():
    assert oracle_state([]) == []


def oracles_after(tmp_path, history, settings):
    """The Oracle views that `bench` gives a call after this history."""
    last = [user("Open locker 7 at Oslo."), *step("open_locker", "Open.", station="Oslo", locker=7)]
    tools = [*TOOLS, tool("ping_bike", "", {"type": "object", "properties": {"bike": {"type": "string"}}})]
    log = write_log(tmp_path / "log.jsonl", [conversation(*history, *last, assistant("Done."), tools=tools)])
    hlt.run("bench", tmp_path / "run", {"data.source": log} | settings)
    items = [item for item in read_lines(tmp_path / "run/items.jsonl") if "open_locker" in str(item["gold"])]
    assert items
    return str([item["views"]["oracle"] for item in items])


def test_the_oracle_drops_what_failure_patterns_name(tmp_path):
    history = [user("Check R-1."), *step("find_rental", "ZX-9 kaputt", rental_id="R-1"), assistant("Hm.")]
    history += [user("Pity."), assistant("It is.")]
    assert "kaputt" not in oracles_after(tmp_path, history, {"data.failure_patterns": "ZX-\\d"})


def test_the_oracle_takes_read_only_tools_for_lookups(tmp_path):
    history = []
    for charge in ("half full", "nearly empty"):
        history += [user("Ping it."), *step("ping_bike", {"charge": charge}, bike="mine"), assistant("Ok.")]
    oracles = oracles_after(tmp_path, history, {"data.read_only_tools": "ping_*"})
    assert "nearly empty" in oracles and "half full" not in oracles and "That is done" not in oracles
