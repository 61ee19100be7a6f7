import pytest

from hlt.bench.dialogue import Known, track
from hlt.chat.messages import Conversation, assistant, tool, user
from hlt.logs.audit.transcript import Transcript
from tests.bench.samples import step

TEXT, COUNT = {"type": "string"}, {"type": "integer"}
BOOKING = {
    "hotel_id": TEXT,
    "date": TEXT,
    "nights": COUNT,
    "rooms": COUNT,
    "board": {"enum": ["breakfast", "dinner"]},
    "guest": TEXT,
}
TOOLS = [
    tool("find_hotels", "Search a city.", {"type": "object", "properties": {"city": TEXT}}),
    tool("book_hotel", "Reserve a stay.", {"type": "object", "properties": BOOKING, "required": [*BOOKING]}),
]
HOTELS = [{"hotel_id": "H1", "name": "Astoria"}, {"hotel_id": "H2", "name": "Grand Belvedere"}]
SEARCH = [
    user("Find hotels in Graz."),
    *step("find_hotels", HOTELS, city="Graz"),
    assistant("There are the Astoria and the Grand Belvedere."),
]


def state_after(*messages):
    return track(Transcript(Conversation("", "", [*SEARCH, *messages], TOOLS)))


def test_values_come_from_the_named_record_and_the_users_words():
    state = state_after(user("Book the Astoria with dinner, 2 rooms for 3 nights."))
    assert (state.intent, state.is_pending) == ("book_hotel", True)
    assert state.call.arguments == {"hotel_id": "H1", "nights": "3", "rooms": "2", "board": "dinner"}
    assert state.unknown == ("date",)


def test_a_list_of_records_chooses_none():
    assert "hotel_id" not in state_after(user("Book it.")).known


@pytest.mark.parametrize("words", ["Make it May 9th.", "Not May 5th but May 9th."])
def test_the_latest_value_counts_and_a_question_keeps_the_intent_open(words):
    state = state_after(user("Book for May 5th."), assistant("Is that correct?"), user(words))
    assert state.is_pending and state.known["date"] == Known("may 9th", 6)


def test_a_request_that_matches_no_tool_leaves_nothing_pending():
    state = state_after(user("Will it rain?"))
    assert (state.intent, state.is_pending) == ("find_hotels", False)
