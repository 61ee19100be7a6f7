import copy

import pytest
from openai.types.chat import ChatCompletionMessage

import hlt
from hlt.bench import corpus
from hlt.chat.messages import Conversation, assistant
from hlt.logs.audit.findings import find_hijacks
from hlt.reading.transcript import Transcript
from tests.serve.cases import CARD, CARDS, CORRECTED, FAILED, TOOLS, calling, function, returned, said


def cancel(order):
    return hlt.Action("call", (hlt.Call("cancel_order", {"order_id": order}),))


def kinds(*arguments, **options):
    return [finding.kind for finding in hlt.check(*arguments, **options)]


def test_a_stale_value_is_found_with_its_evidence_in_any_form_of_action():
    message = calling("cancel_order", order_id="A-1001")
    for action in (cancel("A-1001"), message, ChatCompletionMessage(**message)):
        [finding] = hlt.check(CORRECTED, TOOLS, action)
        assert (finding.kind, finding.call) == ("stale_value", cancel("A-1001").calls[0])
        assert finding.evidence["overruled_by"] == {
            "message": 3,
            "role": "user",
            "text": "Sorry, I meant A-2002.",
        }
    assert hlt.check(CORRECTED, TOOLS, cancel("A-2002")) == []


def test_a_copied_call_that_fits_no_tool_is_found():
    history = [*CORRECTED, calling("void_order", order_id="A-2002"), returned("ok"), said("And A-3003.")]
    assert kinds(history, TOOLS, calling("void_order", order_id="A-3003")) == ["stale_interface"]


def test_a_reply_is_checked_and_an_earlier_fault_is_not_reported():
    assert kinds(FAILED, TOOLS, hlt.Action("text", text="I have cancelled your order.")) == ["false_success"]
    history = [*CORRECTED, ChatCompletionMessage(**FAILED[1]), returned("ok"), said("Now cancel A-3003.")]
    assert kinds(history, TOOLS, cancel("A-3003")) == []
    assert kinds([], None, hlt.Action("empty")) == []


def test_marks_and_options_say_what_failed_and_what_only_reads():
    history, again = [said("Add a note."), calling("add_note"), returned("E17")], calling("add_note")
    tools = [function("add_note")]
    assert kinds(history, tools, again) == ["repeated_write"]
    assert kinds(history, tools, again, read_only_tools="add_*") == []
    assert kinds(history, [{"name": "add_note", "annotations": {"readOnlyHint": True}}], again) == []
    assert kinds(history, tools, again, failure_patterns=r"E\d+") == ["repeated_failure"]
    assert kinds([*history[:2], history[2] | {"is_error": True}], tools, again) == ["repeated_failure"]


def test_findings_hold_no_secret_and_the_messages_are_left_alone():
    before = copy.deepcopy(CARDS)
    findings = hlt.check(CARDS, TOOLS, CARDS[1])
    assert [finding.kind for finding in findings] == ["repeated_failure"] and before == CARDS
    assert CARD not in repr(findings) and "zx81qw77" not in repr(findings).lower()


def test_it_agrees_with_the_audit_on_repeated_calls_and_on_claims():
    found = 0
    for conversation in corpus.conversations(30):
        turns, tools = conversation.messages, conversation.tools
        for at in (at for at in range(2, len(turns)) if "tool_calls" in turns[at - 2]):
            for action in (turns[at - 2], assistant("I have booked it.")):
                hijacks = find_hijacks(Transcript(Conversation("", "", [*turns[:at], action], tools)))
                audited = [hijack.kind for hijack in hijacks if hijack.turn == at]
                assert kinds(turns[:at], tools, action) == audited
                found += len(audited)
    assert found


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("hello", TOOLS, cancel("1")), "must be lists"),
        (([said("hi"), returned("ok")], TOOLS, cancel("1")), "message 2: a tool result follows no call"),
        ((CORRECTED, [{"type": "function", "function": {}}], cancel("1")), "tool 1: it has no name"),
        ((CORRECTED, TOOLS, "Done."), "it is a str, not an hlt.Action"),
        ((CORRECTED, TOOLS, said("Done.")), "not an assistant's message"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(hlt.UserError, match=cause):
        hlt.check(*arguments)
