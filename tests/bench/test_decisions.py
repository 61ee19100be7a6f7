import json

import pytest

import hlt
from hlt import reading
from hlt.bench.gold import Review, find_decisions
from hlt.chat.messages import Call, assistant, user
from hlt.reading.transcript import Transcript
from tests.bench.samples import conversation, lookup, rental, step
from tests.runs import ROOT


def kinds(chat):
    return [decision.gold.decision for decision in find_decisions(chat)]


def test_every_kind_of_decision_is_found():
    find, decline, answer, ask, extend = find_decisions(rental())
    assert find.gold.calls == (Call("find_rental", {"rental_id": "R-48213"}),)
    assert (decline.gold.decision, decline.gold.calls) == ("decline", ())
    assert (answer.gold.decision, answer.gold.mentions) == ("answer", (("Tromsø",),))
    assert (ask.gold.decision, ask.gold.mentions) == ("ask", (("date",),))

    assert extend.request == [user("2027-03-14, please.")]


@pytest.mark.parametrize(
    "outcome",
    [
        "Error: no such rental",
        {"error": "gone"},
        {"ok": False},
        {"status": "FAILED"},
        "ValueError: bad id",
        "Erreur : inconnu",
        "404 Not Found",
        "{'ok': False, 'at': datetime(1)}",
        {"result": {"isError": True}},
        {"code": 409, "message": "Taken"},
        {"exit_code": 2},
    ],
)
def test_a_failed_call_is_never_gold(outcome):
    review = Review(
        Transcript(conversation(user("Check R-1."), *step("find_rental", outcome, rental_id="R-1")))
    )
    assert not review.decisions and review.skipped == {"the call failed": 1}


@pytest.mark.parametrize("outcome", [{"error": None, "locker": 7}, {"errors": []}, "No errors were found."])
def test_the_word_error_alone_is_no_failure(outcome):
    assert kinds(conversation(user("Check R-1."), *step("find_rental", outcome, rental_id="R-1"))) == ["call"]


@pytest.mark.parametrize(
    "call",
    [
        step("think", "", thought="The user seems to want a bike."),
        step("find_rental", {"locker": 7}, rental_id="R-999"),
        step("return_rental", {"ok": True}, rental_id="R-1"),
    ],
)
def test_free_text_guesses_and_unoffered_tools_are_never_gold(call):
    assert not kinds(conversation(user("Check R-1."), *call))


def test_a_failed_run_gives_only_the_lookup_that_the_user_asked_for():
    assert [d.gold.calls[0].name for d in find_decisions(rental(success=False))] == ["find_rental"]


def test_lookups_in_arbitrary_order_are_gold_only_once_one_is_left():
    [decision] = find_decisions(conversation(user("Check R-1 and R-2."), *lookup("R-1"), *lookup("R-2")))
    assert decision.gold.calls[0].arguments == {"rental_id": "R-2"}
    assert [message["role"] for message in decision.request] == ["user", "assistant", "tool"]


def test_a_greeting_is_history_and_a_closing_courtesy_is_no_question():
    chat = conversation(
        assistant("How can I help?"), user("Check R-1."), *lookup("R-1"), assistant("Anything else?")
    )
    [decision] = find_decisions(chat)
    assert decision.history == [assistant("How can I help?")]


def test_reasoning_and_call_ids_change_nothing():
    plain, marked = rental(), rental()
    for message in marked.messages:
        if "tool_calls" in message:
            message["reasoning_content"], message["tool_calls"][0]["id"] = "Hmm.", "same"
        elif message["role"] == "tool":
            message["tool_call_id"] = "same"
    assert [(d.id, d.original) for d in find_decisions(marked)] == [
        (d.id, d.original) for d in find_decisions(plain)
    ]


def test_values_are_found_whole_and_through_json_escapes():
    text = reading.text_of(
        [{"role": "tool", "content": '{"at": "Troms\\u00f8", "until": "2027-02-01"}'}, user("駅は東京です")]
    )
    assert [reading.holds(text, value) for value in ("Tromsø", "東京", 2027.0, 7, "Trom")] == [True] * 3 + [
        False
    ] * 2


@pytest.mark.parametrize(
    ("said", "arguments", "is_gold"),
    [
        ("Bergen, locker seven.", {"station": "Bergen", "locker": 7}, True),
        ("Bergen at 7pm, locker 1.", {"station": "19:00", "locker": 1}, True),
        ("Bergen at 7pm, locker 1.", {"station": "7 am", "locker": 1}, False),
        ("Bergen at 7pm.", {"station": "Bergen", "locker": 7}, False),
        ("Bergen, locker 418.", {"station": "Bergen", "locker": 481}, False),
        ("Bergen, locker 7.", {"station": "Begren", "locker": 7}, False),
        ("Bergen please, locker 7.", {"station": "Bergen ", "locker": 7}, False),
        ("Bergen, locker 7.", {"station": "bergen", "locker": 7}, False),
    ],
)
def test_a_value_may_be_respelt_but_not_mistyped(said, arguments, is_gold):
    assert bool(kinds(conversation(user(said), *step("open_locker", {"ok": True}, **arguments)))) == is_gold


def test_leaked_markup_is_no_gold_reply():
    assert not kinds(
        conversation(user("Check R-1."), assistant("Shall I? <function=find_rental>{}</function>"))
    )


CASES = ROOT / "tests/logs/gold"
EXPECTED = json.loads((CASES / "expected.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", EXPECTED)
def test_bench_keeps_the_right_calls_and_no_others(name, tmp_path):
    hlt.run("bench", tmp_path, {"data.source": CASES / f"{name}.jsonl"})
    items = map(json.loads, (tmp_path / "items.jsonl").read_text(encoding="utf-8").splitlines())
    golds = [call for item in items for call in item["gold"]["calls"]]
    assert [call for call in EXPECTED[name]["never"] if call in golds] == []
    assert [call for call in EXPECTED[name]["present"] if call not in golds] == []


@pytest.mark.parametrize(
    ("reply", "is_gold"),
    [
        ("It is at Tromsø.", True),
        ("It is at Tromsø, so ring 555-7832.", False),
        ("Sorry, I cannot move it.", True),
        ("Sorry, I cannot move it. Would you like a voucher?", False),
    ],
)
def test_a_reply_that_goes_beyond_the_evidence_is_no_gold(reply, is_gold):
    assert len(kinds(conversation(user("Check R-1."), *lookup("R-1"), assistant(reply)))) == 1 + is_gold
