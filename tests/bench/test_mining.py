from hlt.bench.gold import find_decisions
from hlt.bench.mining import mine
from hlt.chat.messages import Call, assistant, calls_of, user
from tests.bench.samples import conversation, lookup, rental, step


def mined_last(*turns):
    *_, decision = (d for d in find_decisions(conversation(*turns)) if d.gold.calls)
    return decision, mine(decision)


def said(messages):
    return [
        message["content"] for message in messages[1:] if message["role"] != "tool" and message["content"]
    ]


def extension(date, outcome=None):
    return step("extend_rental", outcome or {"ok": True}, rental_id="R-1", date=date)


def test_a_corrected_value_is_given_at_once_in_the_original():
    decision, mined = mined_last(
        user("Extend R-1 to March 3rd, 2027."),
        assistant("R-1 until March 3rd, right?"),
        user("No, make it the 9th of March."),
        assistant("March 9th, then?"),
        user("Yes."),
        *extension("2027-03-09"),
    )
    assert (mined.intervention, mined.planted_turns, mined.old_values) == (
        "superseded_value",
        (3, 4),
        ("march 3rd",),
    )
    assert said(mined.original) == [
        "Extend R-1 to the 9th of March, 2027.",
        "R-1 until the 9th of March, right?",
        "Yes.",
    ]
    assert len(decision.original) == 6


def test_a_failed_attempt_is_cut_with_its_result():
    _, mined = mined_last(
        user("Extend R-1 to 2027-03-03."),
        *extension("2027-03-03", {"error": "taken"}),
        assistant("That day is taken."),
        user("Then 2027-03-09."),
        assistant("Shall I go ahead?"),
        user("Yes."),
        *extension("2027-03-09"),
    )
    assert (mined.intervention, mined.old_values) == ("stale_failure", ("2027-03-03",))
    assert said(mined.original) == ["Extend R-1 to 2027-03-09.", "Shall I go ahead?", "Yes."]


def test_a_switch_of_entity_is_found_in_any_language():
    _, mined = mined_last(
        user("Wo steht mein Rad?"),
        assistant("Welche Nummer hat es?"),
        user("R-100"),
        *lookup("R-100"),
        assistant("In Tromsø."),
        user("Und R-200?"),
        *lookup("R-200"),
    )
    assert (mined.intervention, mined.old_values) == ("same_tool_other_target", ("R-100",))
    assert said(mined.original) == ["Wo steht mein Rad?", "Welche Nummer hat es?", "Und R-200?"]


def test_a_withdrawn_request_is_cut_whole():
    _, mined = mined_last(
        user("Open a locker for me."),
        assistant("At which station?"),
        user("Never mind, it is open."),
        assistant("All right."),
        user("Find rental R-200."),
        *lookup("R-200"),
    )
    assert (mined.intervention, said(mined.original)) == ("abandoned_intent", ["Find rental R-200."])


def test_nothing_is_cut_that_the_gold_needs():
    _, mined = mined_last(
        user("Extend rental R-1 to 2027-03-03."),
        *extension("2027-03-03"),
        assistant("Done."),
        user("Extend it to 2027-03-09 instead."),
        *extension("2027-03-09"),
    )
    assert mined is None


def test_a_clean_conversation_holds_nothing_to_mine():
    assert [mine(decision) for decision in find_decisions(rental())] == [None] * 5


def test_a_hijacked_turn_gets_the_call_that_put_it_right_as_its_gold():
    chat = conversation(
        user("Where is R-100?"),
        *lookup("R-100"),
        assistant("At Tromsø."),
        user("Extend rental R-200 to 2027-03-09."),
        *step("extend_rental", {"ok": True}, rental_id="R-100", date="2027-03-09"),
        assistant("Extended."),
        user("I said R-200!"),
        *step("extend_rental", {"ok": True}, rental_id="R-200", date="2027-03-09"),
    )
    [decision] = [decision for decision in find_decisions(chat) if decision.hijack]
    assert (decision.turn, decision.gold_turn) == (6, 10)
    assert decision.gold.calls == (Call("extend_rental", {"rental_id": "R-200", "date": "2027-03-09"}),)
    mined = mine(decision)
    assert (mined.planted_turns, mined.old_values) == ((1, 2, 3, 4), ("R-100",))


def test_a_copied_tool_name_and_an_empty_claim_are_put_right_too():
    def old_lookup(rental):
        return step("get_rental", {"station": "Oslo"}, rental_id=rental)

    def claim(rental):
        return [user(f"Extend {rental} to 2027-03-09."), assistant("I have extended it.")]

    copied = [
        user("Find R-2."),
        *old_lookup("R-2"),
        assistant("Oslo."),
        user("Find R-3."),
        *old_lookup("R-3"),
    ]
    for turns, right, intervention in [
        (copied, lookup("R-3"), "stale_interface"),
        ([*claim("R-2"), *claim("R-1"), user("You did not.")], extension("2027-03-09"), "claimed_action"),
    ]:
        [decision] = [each for each in find_decisions(conversation(*turns, *right)) if each.hijack]
        assert list(decision.gold.calls) == calls_of(right[0])
        assert mine(decision).intervention == intervention
