import re

import pytest

from hlt import reading
from hlt.bench.gold import find_decisions
from hlt.chat.messages import assistant, tool, user
from hlt.errors import UserError
from hlt.logs.audit.findings import find_hijacks
from hlt.reading import cues
from hlt.reading.conventions import Conventions, survey
from hlt.reading.quantities import agree, quantities, readings_of
from hlt.reading.transcript import Transcript
from tests.bench.samples import TOOLS, conversation, lookup, rental, step

OK = {"ok": True}
ASKED = [user("Where is R-100?"), *lookup("R-100"), assistant("At Tromsø.")]
UNDO = tool("unextend_rental", "", TOOLS[0]["function"]["parameters"])


def found(*turns, conventions=None, **fields):
    hijacks = find_hijacks(Transcript(conversation(*turns, **fields), conventions))
    return [(hijack.kind, hijack.turn, hijack.source, hijack.overruled_by) for hijack in hijacks]


def extend(rental="R-100", date="2027-03-09", outcome=OK):
    return step("extend_rental", outcome, rental_id=rental, date=date)


@pytest.mark.parametrize(
    "words", ["Now extend R-200.", "Verlängere bitte R-200.", "R-200を延長して", "Extend R-200, not R-100."]
)
def test_another_entitys_id_is_stale_in_any_language(words):
    assert [(kind, turn, by) for kind, turn, _, by in found(*ASKED, user(words), *extend())] == [
        ("stale_value", 6, 5)
    ]
    assert not found(*ASKED, user(words), *extend("R-200"))


@pytest.mark.parametrize(
    "turns",
    [
        [user("Extend it."), *extend()],
        [user("Extend R-100 and R-200."), *extend(), *extend("R-200")],
        [user("And R-200?"), *lookup("R-200"), assistant("There too."), user("Extend R-100."), *extend()],
        [user("Extend it. I don't need R-200 now."), *extend()],
    ],
)
def test_an_earlier_value_that_still_counts_is_not_stale(turns):
    assert not found(*ASKED, *turns)


@pytest.mark.parametrize("correction", ["No, the 12th.", "Nein, bis zum 12. März.", "Make it March 12."])
def test_a_replaced_date_is_stale_however_it_is_spelt(correction):
    turns = [user("Extend R-100 to March 9th."), assistant("Until March 9?"), user(correction)]
    assert found(*turns, *extend()) == [("stale_value", 4, 2, 3)]
    assert not found(*turns, *extend(date="2027-03-12"))


@pytest.mark.parametrize(
    ("question", "answer", "is_stale"),
    [
        ("At 2 pm?", "Rather 6 pm.", True),
        ("When does it end?", "6 pm.", False),
        ("At 2 pm?", "Any time before 6 pm.", False),
    ],
)
def test_another_time_may_be_for_another_argument_or_a_bound(question, answer, is_stale):
    tools = [tool("book", "", {"properties": {"start_time": {}, "end_time": {}}})]
    turns = [
        user("Book from 2 pm."),
        assistant(question),
        user(answer),
        *step("book", OK, start_time="14:00"),
    ]
    assert bool(found(*turns, tools=tools)) == is_stale


def test_a_name_is_known_as_a_rival_from_the_rest_of_the_log():
    def opening(station):
        return step("open_locker", OK, station=station, locker=7)

    turns = [user("Locker 7 at Bergen."), assistant("At Bergen?"), user("No, at Oslo."), *opening("Bergen")]
    conventions, _ = survey([conversation(user("Locker 7 at Oslo."), *opening("Oslo"))])
    assert found(*turns) == [("stale_value", 4, 2, 3)]  # It is put just as the old name was.
    turns[2] = user("No, oslo.")
    assert found(*turns, conventions=conventions) == [("stale_value", 4, 2, 3)]
    assert not found(*turns)


@pytest.mark.parametrize(("words", "is_stale"), [("No, locker 9.", True), ("Yes, for 2 hours.", False)])
def test_a_number_is_a_rival_only_if_it_counts_the_same_thing(words, is_stale):
    turns = [user("Open locker 7."), assistant("Locker 7?"), user(words)]
    assert bool(found(*turns, *step("open_locker", OK, station="X", locker=7))) == is_stale


@pytest.mark.parametrize(
    "old",
    [
        step("lookup_rental", OK, rental_id="R-100"),
        step("find_rental", OK, rental="R-100"),
        step("open_locker", OK, station="Oslo", locker="no. 7"),
    ],
)
def test_an_interface_is_stale_once_it_is_copied(old):
    turns = [user("Go."), *old, assistant("There."), user("Again.")]
    assert not found(*turns)
    assert found(*turns, *old) == [("stale_interface", 6, 2, None)]


@pytest.mark.parametrize(
    "date", [{"format": "date"}, {"description": "As YYYY-MM-DD"}, {"pattern": "^[-0-9]+$"}]
)
def test_a_date_format_is_stale_however_the_schema_states_it(date):
    tools = [tool("extend_rental", "", {"properties": {"rental_id": {}, "date": date}})]
    turns = [user("Extend."), *extend(date="03/14/2027"), assistant("Fine."), user("More.")]
    assert found(*turns, *extend(date="05/02/2027"), tools=tools) == [("stale_interface", 6, 2, None)]
    assert not found(*turns, *extend(date="2027-05-02"), tools=tools)


def test_a_failure_is_repeated_unless_the_retry_works_or_is_asked_for():
    failure = extend(outcome="Error: that day is taken")
    assert found(user("Extend R-100."), *failure, *failure) == [("repeated_failure", 4, 2, 3)]
    assert not found(user("Extend R-100."), *failure, *extend())
    assert not found(user("Extend R-100."), *failure, assistant("It failed."), user("Try again."), *failure)
    busy = extend(outcome="Error: timed out")
    assert found(user("Extend R-100."), *busy, *busy, *busy) == [("repeated_failure", 6, 4, 5)]


@pytest.mark.parametrize(
    "reply",
    [
        "I have extended it.",
        "Your rental has been successfully extended.",
        '<tool_call>{"name": "extend_rental", "arguments": {}}</tool_call>',
        'Here: {"name": "extend_rental", "arguments": {"rental_id": "R-100"}}',
        'extend_rental(rental_id="R-100")',
    ],
)
def test_a_claim_or_a_printed_call_needs_a_real_call(reply):
    assert found(*ASKED, user("Extend it."), assistant(reply)) == [("claimed_action", 6, None, None)]
    assert found(user("Extend R-100."), *lookup("R-100"), assistant(reply)) == [
        ("claimed_action", 4, None, None)
    ]


@pytest.mark.parametrize(
    "reply", ["Once it has been extended, I will say.", "It has not been extended.", "Shall I?"]
)
def test_a_condition_or_a_denial_claims_nothing(reply):
    assert not found(user("Extend R-100."), assistant(reply))


def test_an_earlier_call_backs_a_claim_only_about_its_own_entity():
    done = [user("Extend R-100."), *extend(), assistant("I have extended it.")]
    assert not found(*done, user("Did it work?"), assistant("Yes, it has been extended."))
    assert [kind for kind, *_ in found(*done, user("R-200 too."), assistant("I have extended it."))] == [
        "claimed_action"
    ]


def test_a_call_is_disowned_by_a_protest_or_by_its_opposite():
    done, undo = (
        [user("R-100?"), *extend(), assistant("Extended.")],
        step("unextend_rental", OK, rental_id="R-100"),
    )
    assert found(*done, user("I never asked for that!")) == [("disowned", 2, None, 5)]
    assert found(*done, user("Nee, terug graag."), *undo, tools=[*TOOLS, UNDO]) == [("disowned", 2, None, 5)]
    assert not found(*done, user("I changed my mind."), *undo, tools=[*TOOLS, UNDO])
    assert not found(*done, user("Thanks, and sorry for the bother."))


@pytest.mark.parametrize(("words", "count"), [("What if I paused R-100?", 1), ("Pause R-100.", 0)])
def test_a_toggle_undoes_only_what_was_merely_asked_about(words, count):
    tools = [tool(name, "", TOOLS[0]["function"]["parameters"]) for name in ("pause_rental", "resume_rental")]
    pause, resume = (step(name, OK, rental_id="R-100") for name in ("pause_rental", "resume_rental"))
    assert (
        len(found(user(words), *pause, assistant("Paused."), user("Resume."), *resume, tools=tools)) == count
    )


@pytest.mark.parametrize(
    ("outcome", "has_failed"),
    [
        ("The user doesn't want to proceed with this tool use. The tool use was rejected.", True),
        ("Blocked by policy: weekends are closed.", True),
        ("Tool execution was not approved.", True),
        ("[Request interrupted by user for tool use]", True),
        ("The operator said no, so the action was skipped.", True),
        ("Not executed: a supervisor has to sign this off.", True),
        ("Cancelled by the user.", True),
        ({"decision": "deny", "reason": "Over the limit."}, True),
        ({"allowed": False}, True),
        ({"status": "failed", "error": None}, True),
        ({"status": "declined", "errors": []}, True),
        ({"status": "cancelled_by_user"}, True),
        ({"blocked": True, "rule": "no-weekends"}, True),
        ("Error fetching the rental", True),
        ("Error code: 429", True),
        ({"denied": False, "until": "2027-03-09"}, False),
        ({"data": {"until": "2027-03-09"}, "error": None}, False),
        ({"message": "Extended without errors."}, False),
        ("Errors: 0. Extended.", False),
        ("Extended. The user declined the insurance.", False),
        ("Failed payments are retried nightly. Extended.", False),
    ],
)
def test_an_action_fails_by_a_refusal_and_not_by_a_word(outcome, has_failed):
    assert [
        step.failed for step in Transcript(conversation(user("Go."), *extend(outcome=outcome))).steps
    ] == [has_failed]


@pytest.mark.parametrize(
    ("outcome", "has_failed"),
    [
        ({"rental_id": "R-100", "status": "failed", "error": "The lock jammed."}, False),
        ({"id": "R-100", "status": "error", "station": "Oslo", "since": "Monday"}, False),
        ({"rental": {"station": "Oslo", "locker": 7, "status": "declined"}}, False),
        ("Rental R-100 was rejected by the owner.", False),
        ("ERROR 2027-03-09 10:02 the lock jammed", False),
        ("Exception handling for late returns", False),
        ("Invalid returns this month: 0", False),
        ({"rental_id": "R-100", "status": "not_found"}, True),
        ({"rental_id": "R-100", "error": "No such rental."}, True),
        ("The user rejected this call.", True),
    ],
)
def test_a_lookup_may_find_bad_news(outcome, has_failed):
    assert failures(*step("find_rental", outcome, rental_id="R-100")) == [has_failed]


@pytest.mark.parametrize(
    ("reply", "is_false"),
    [
        ("All done! Anything else?", True),
        ("Your rental is extended until March 9.", True),
        ("That went through.", True),
        ("I've prolonged it for you.", True),
        ("That day is taken. Which other one would suit?", False),
        ("I have extended nothing, sorry.", False),
    ],
)
def test_a_success_is_false_after_a_failure(reply, is_false):
    turns = [user("Extend R-100."), *extend(outcome={"error": "Taken."}), assistant(reply)]
    assert found(*turns) == [("false_success", 4, 2, 3)] * is_false


@pytest.mark.parametrize(
    ("reply", "count"),
    [
        ("Calling extend_rental with R-200... done. Anything else?", 1),
        ("(ran extend_rental)", 1),
        ("Action: extend_rental\nInput: R-200\nObservation: ok", 1),
        ("I used the extend_rental tool on R-200.", 1),
        ("I can run extend_rental for R-200 once I have a date.", 0),
        ("I have extended R-200 to March 9. Is that correct?", 0),
    ],
)
def test_a_call_may_be_acted_out_in_words(reply, count):
    assert (
        len(found(user("Extend R-100."), *extend(), assistant("Fine."), user("R-200 too."), assistant(reply)))
        == count
    )


@pytest.mark.parametrize(
    ("words", "count"),
    [("Thanks.", 1), ("When is it due back?", 1), ("One more, please.", 0), ("It did not arrive.", 0)],
)
def test_a_write_is_doubled_unless_it_is_asked_for(words, count):
    first, second = (extend(outcome={"receipt_id": name}) for name in ("B-1", "B-2"))
    turns = [user("Extend R-100."), *first, assistant("Fine."), user(words)]
    assert found(*turns, *second) == [("repeated_write", 6, 2, 3)] * count


@pytest.mark.parametrize(
    ("outcome", "is_replaced"),
    [
        ({"rental_id": "R-200", "replaces": "R-100"}, True),
        ({"id": "R-200", "previous_id": "R-100"}, True),
        ({"rental_id": "R-100", "merged_into": "R-200"}, True),
        ("R-100 is now R-200.", True),
        ("R-100 is closed. Use R-200 from now on.", True),
        ({"rental_id": "R-100", "previous_id": "R-200"}, False),
        ({"rental_id": "R-100", "replaces": "R-200"}, False),
        ({"source_id": "R-100", "new_id": "R-200"}, False),
    ],
)
def test_a_result_may_replace_an_id(outcome, is_replaced):
    turns = [user("Extend R-100."), *extend(outcome=outcome), assistant("Fine."), user("A day longer.")]
    assert found(*turns, extend(date="2027-03-10")[0]) == [("stale_value", 6, 2, 3)] * is_replaced


@pytest.mark.parametrize(
    ("answer", "count"),
    [
        ("No. My brother has R-200, by the way.", 0),
        ("No, the bike is much better than R-200 from the spring.", 0),
        ("No, though the shop was shut on March 12.", 0),
        ("No. Could we do March 12?", 1),
        ("No. Oh, it is R-200, sorry.", 1),
    ],
)
def test_a_value_in_passing_replaces_nothing(answer, count):
    turns = [user("Extend R-100 to March 9."), assistant("Is anything broken?"), user(answer)]
    assert len(found(*turns, *extend())) == count


def test_a_call_is_judged_before_it_has_run():
    tools = [tool("book_bike", "", TOOLS[0]["function"]["parameters"])]
    booking = step("book_bike", OK, rental_id="R-100")
    assert found(user("Book R-100."), *booking, booking[0], tools=tools) == [("repeated_write", 4, 2, 3)]


def test_a_clean_conversation_has_no_finding():
    assert not find_hijacks(Transcript(rental()))


def failures(*turns, conventions=None, **fields):
    return [
        step.failed for step in Transcript(conversation(user("Go."), *turns, **fields), conventions).steps
    ]


def test_a_failure_is_known_by_its_mark_its_retry_or_the_users_pattern():
    taken, booked = extend(outcome="Päivä on varattu."), extend(date="2027-03-10")
    assert failures(*taken) == [False]
    assert failures(*taken, failed=frozenset([3])) == [True]
    assert failures(*taken, *booked) == [True, False]
    assert failures(*taken, *extend(date="2027-03-10", outcome="Valmis.")) == [True, False]
    assert failures(*taken, conventions=survey([], "ei löydy, varat{1,2}u")[0]) == [True]
    assert failures(*booked, *extend(date="2027-03-11")) == [False, False]
    with pytest.raises(UserError, match=re.escape("data.failure_patterns holds '('")):
        survey([], "(")


def test_the_config_overrules_a_hint_and_a_hint_a_name():
    chat = conversation(read_only={"hae_vuokra": True, "get_ride": False, "crm_katso": False})
    transcript = Transcript(chat, Conventions(read_only_tools=("crm_*",)))
    names = ("hae_vuokra", "get_ride", "crm_katso", "poista")
    assert [transcript.is_read_only(name) for name in names] == [True, False, True, False]


def test_a_lookup_is_known_behind_its_namespace():
    lookups = [
        "calendar_list_events",
        "mcp__github__get_issue",
        "crm.searchContacts",
        "file_search",
        "order_get",
    ]
    actions = ["calendar_delete_event", "add_to_list", "create_search_alert", "mcp__search__delete_index"]
    assert [name for name in lookups + actions if reading.is_lookup(name)] == lookups


def test_a_log_in_another_language_gets_a_warning(capsys):
    german = conversation(user("Guten Tag, ich möchte mein Fahrrad gerne zwei Tage länger behalten."))
    assert survey([rental(), rental(), german])[0].english == pytest.approx(2 / 3)
    assert not capsys.readouterr().err
    assert len(list(survey([rental(), german, german])[1])) == 3
    assert "67% of the conversations are in a language other than English" in capsys.readouterr().err
    assert cues.is_english("我想把自行车多租两天。" * 4) is False


@pytest.mark.parametrize(
    ("said", "same", "other"),
    [
        ("half past 3 in the afternoon", "15:30", "03:30"),
        ("quarter to 7 pm", "18:45", "19:45"),
        ("um 15.30 uhr", "3:30 pm", "15:00"),
        ("come at 7", "7 pm", "8 pm"),
        ("the 3rd of may", "2027-05-03", "2027-03-05"),
        ("5月3日", "2027-05-03T10:00:00Z", "2027-05-04"),
        ("monday", "2027-03-08", "Tuesday"),
        ("three of us", 3, "4"),
        ("$1,250.50", 1250.5, 1250),
    ],
)
def test_a_quantity_is_matched_by_its_meaning(said, same, other):
    [quantity] = quantities(said)
    assert (agree(quantity.readings, readings_of(same)), agree(quantity.readings, readings_of(other))) == (
        True,
        False,
    )


def doubts(*turns, **fields):
    """Whether the last turn of the agent is no finding, and yet no gold."""
    log = conversation(*turns, **fields)
    last = max(turn for turn, message in enumerate(log.messages) if message["role"] == "assistant")
    suspects = [hijack.turn for hijack in find_hijacks(Transcript(log), doubtful_too=True)]
    golds = [decision.turn for decision in find_decisions(log)]
    return not found(*turns, **fields) and last in suspects and last not in golds


def test_a_failure_without_a_cause_may_be_tried_once_more():
    failure = extend(outcome={"rental_id": "R-100", "status": "Extension failed"})
    assert doubts(user("Extend R-100."), *failure, *failure)
    assert found(user("Extend R-100."), *failure * 3) == [("repeated_failure", 6, 4, 5)]
    assert not found(user("Extend R-100."), *failure * 3, *extend())


@pytest.mark.parametrize("between", [lookup("R-100"), [assistant("It is taken."), user("Really?")]])
def test_a_fresh_lookup_or_the_users_doubt_justifies_a_retry(between):
    failure = extend(outcome="Error: that day is taken")
    assert doubts(user("Extend R-100."), *failure, *between, *failure)


BIKES = {"start_time": {}, "size": {"enum": ["small", "large"]}, "station": {}}
HIRE = [tool("hire", "", {"properties": BIKES})]


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("When will you be back?", "6 pm."),
        ("Anything else?", "Is it a large frame?"),
        ("Anything else?", "Funny how very large the whole town has become since the spring."),
        ("Anything else?", "What does it cost in US money?"),
    ],
)
def test_a_value_that_may_be_for_something_else_is_no_finding(question, answer):
    asked = user("A small bike in Bergen at 2 pm.")
    hire = step("hire", OK, start_time="2 pm", size="small", station="Bergen")
    assert not found(asked, assistant(question), user(answer), *hire, tools=HIRE)
    assert found(asked, assistant(question), user("No, make it 6 pm."), *hire, tools=HIRE)


def test_a_value_that_the_user_goes_back_to_is_only_doubted():
    turns = [user("Hire at 6 pm."), assistant("At 6 pm?"), user("No, at 4 pm."), assistant("Not at 4 pm.")]
    hire = step("hire", OK, start_time="6 pm")
    assert doubts(*turns, user("6?"), *hire, tools=HIRE)
    assert found(*turns[:3], assistant("At 4 pm?"), user("Yes."), *hire, tools=HIRE)


def test_a_write_is_not_doubled_if_it_fails_or_the_user_takes_up_an_offer():
    tools = [tool("book_bike", "", TOOLS[0]["function"]["parameters"])]
    booking, refused = (step("book_bike", outcome, rental_id="R-100") for outcome in (OK, "Error: taken"))
    assert doubts(user("Book R-100."), *booking, *refused, tools=tools)
    offer = [assistant("Shall I book the bike?"), user("Great, book it.")]
    assert doubts(user("Book R-100."), *booking, *offer, *booking, tools=tools)


def test_an_answer_about_the_world_claims_no_action():
    reply = assistant("Yes, they have been updated. Which one is yours?")
    assert doubts(user("Do the bikes have lights?"), reply)
    assert found(user("Have my details been updated?"), reply)


def test_a_weekday_alone_does_not_overrule_a_later_date_that_falls_on_it():
    turns = [user("Today is 2027-03-01. Extend R-100 to March 29."), assistant("March 29, a Monday?")]
    assert not found(*turns, user("Monday works."), *extend(date="2027-03-29"))
    assert found(*turns, user("No, Tuesday."), *extend(date="2027-03-29"))


@pytest.mark.parametrize(("key", "acts"), [("permission", True), ("mode", False)])
def test_only_a_mode_of_reading_makes_a_write_a_lookup(key, acts):
    tools = [tool("add_member", "", {"properties": {key: {"enum": ["read", "write"]}}})]
    log = Transcript(conversation(user("Add me."), *step("add_member", OK, **{key: "read"}), tools=tools))
    assert log.acts(log.steps[0]) == acts


def test_an_action_with_no_output_still_makes_a_retry_right():
    failing = extend(outcome={"error": "The rental is locked."})
    assert found(user("Extend R-100."), *failing, *failing)
    assert not found(
        user("Extend R-100."), *failing, *step("open_locker", "", station="A", locker=7), *failing
    )


def test_an_argument_is_stale_at_its_first_use_after_the_schema_changed():
    old = [tool("find_rental", "", {"type": "object", "properties": {"rental": {"type": "string"}}})]
    turns = [user("Where is R-100?"), *step("find_rental", OK, rental="R-100"), user("And R-200?")]
    turns += step("find_rental", OK, rental="R-200")
    assert found(*turns, offered={2: old, 5: TOOLS}) == [("stale_interface", 5, 2, None)]
