import pytest

from hlt.bench.oracle import FORMS, oracle_view, prompt_of
from hlt.chat.messages import Conversation, assistant, number_calls, user
from hlt.logs.audit.transcript import Transcript
from tests.bench.samples import TOOLS, lookup, step


def oracle_state(history, form="trace", request="Thanks."):
    *state, last = oracle_view(Transcript(Conversation("", "", [*history, user(request)], TOOLS)), form)
    assert last == user(request)
    return state


def said(history, form):
    return str(oracle_state(history, form))


def test_the_trace_is_the_users_words_then_the_call_and_result_then_an_acknowledgement():
    history = [user("Check R-1."), *lookup("R-1"), assistant("What a fine bike! It waits for you at Tromsø.")]
    *kept, acknowledgement = oracle_state(history)
    assert kept == number_calls(history[:3])
    assert acknowledgement["role"] == "assistant" and "fine bike" not in acknowledgement["content"]


@pytest.mark.parametrize("form", FORMS)
def test_failed_calls_go_and_the_users_words_stay(form):
    history = [
        user("Check R-0, my name is Ada."),
        *step("find_rental", {"error": "unknown id"}, rental_id="R-0"),
        assistant("Could you check the id?"),
        user("R-1"),
        *lookup("R-1"),
        assistant("Found."),
    ]
    assert "unknown id" not in said(history, form)
    assert "Ada" in said(history, form) and "Tromsø" in said(history, form)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("words", "second", "stays"),
    [("Check it again.", "R-1", False), ("Sorry, I meant R-2.", "R-2", False), ("Also R-2.", "R-2", True)],
)
def test_only_the_latest_result_per_entity_stays(form, words, second, stays):
    first = [user("Check R-1."), *lookup("R-1", "Oslo"), assistant("Found.")]
    state = said([*first, user(words), *lookup(second, "Bergen"), assistant("Found.")], form)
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
    assert "second" in said(history, "trace") and ("first" in said(history, "trace")) == stays


@pytest.mark.parametrize("form", FORMS)
def test_a_proposal_that_the_request_answers_is_kept_whole(form):
    proposal = assistant("It is at Tromsø. A week more is 40 euros. I can book that. Shall I go ahead?")
    assert oracle_state([user("Extend R-1."), *lookup("R-1"), proposal], form)[-1] == proposal


def test_a_refused_request_does_not_look_open():
    history = [
        user("Extend R-1."),
        *step("extend_rental", "Error: closed", rental_id="R-1"),
        assistant("I cannot."),
        user("Pity."),
        assistant("It is."),
    ]
    assert oracle_state(history) == [history[0], *history[-3:]]


@pytest.mark.parametrize("form", FORMS)
def test_a_failure_that_the_history_ends_on_keeps_its_call(form):
    history = [user("Add twenty days."), *step("add_days", "Error: busy", days=20), assistant("It is busy.")]
    state = str(oracle_state(history, form, "Try again."))
    assert "20" in state and "Error: busy" in state and "That is done" not in state


@pytest.mark.parametrize("form", FORMS)
def test_a_result_that_the_log_marks_as_failed_goes(form):
    messages = [
        user("Check R-1."),
        *lookup("R-1", "Oslo"),
        assistant("Hm."),
        user("So?"),
        assistant("No idea."),
    ]
    log = Transcript(Conversation("", "", messages, TOOLS, failed=frozenset([2])))
    assert "Oslo" not in str(oracle_view(prompt_of(log, [*messages, user("Well?")]), form))


FOUND = [user("Check R-1."), *lookup("R-1"), assistant("It is at Tromsø.")]
EXTENDED = [
    user("Extend R-7 to 2027-05-05."),
    *step("extend_rental", {"ok": True}, rental_id="R-7", date="2027-05-05"),
    assistant("Extended."),
]


@pytest.mark.parametrize(
    "trace",
    [
        [user("Extend R-7."), assistant("Until when?"), user("Never mind."), assistant("Fine.")],
        [*EXTENDED, user("I reverted that at the desk."), assistant("I see.")],
        [user("Extend R-7."), *step("extend_rental", "Error: closed", rental_id="R-7"), assistant("Closed.")],
        [user("Wash R-7."), *step("wash_bike", {"ok": True}, rental_id="R-7"), assistant("Washed.")],
        [user("Extend R-7."), assistant('extend_rental(rental_id="R-7")')],
    ],
    ids=["withdrawn", "undone", "failed", "retired tool", "leaked call"],
)
def test_the_state_is_the_same_with_a_trace_that_no_longer_counts(trace):
    chat = [user("Nice weather."), assistant("It is.")]
    assert oracle_state([*FOUND, *trace, *chat], "state") == number_calls([*FOUND, *chat])


@pytest.mark.parametrize("sequel", [[], [user("Undo that."), assistant("Are you sure?")]])
def test_the_state_keeps_an_action_that_stands(sequel):
    history = number_calls([*FOUND, *EXTENDED, *sequel])
    assert oracle_state(history, "state") == history


def test_the_state_drops_a_replaced_value():
    history = [
        user("Extend R-1 to May 5th."),
        assistant("Until May 5th, is that right?"),
        user("No, make it June 9th."),
        assistant("Until June 9th, then?"),
    ]
    state = str(oracle_state(history, "state", "Yes."))
    assert "June 9th" in state and "May" not in state


def test_the_state_ends_on_what_is_wanted_known_and_not_known():
    note = oracle_state(FOUND, "state", "Please extend it.")[-1]["content"]
    assert "extend_rental" in note and 'rental_id is "R-1"' in note and "date is not known" in note


@pytest.mark.parametrize("form", FORMS)
def test_no_history_gives_no_state(form):
    assert oracle_state([], form) == []
