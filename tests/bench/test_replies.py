import pytest

from hlt.bench import pollution, replies
from hlt.bench.items import VIEWS, Gold
from hlt.chat.actions import parse_action
from hlt.chat.messages import Call, assistant, number_calls, result, user
from tests.scripted import Scripted, builtin_items, gold_script, small_item

HISTORY = [
    user("Put the kiln on for firing 12."),
    assistant(calls=[Call("start_kiln", {"firing": 12})]) | {"content": None},  # as users' files have it
    result({"state": "started", "peak_celsius": 1240, "ends": "2027-03-04", "checked_by": "Imre Varga"}),
    assistant("Firing 12 has started."),
]
GOLDS = {
    "ask": ("ask", "and log the glaze", "Which glaze did you use?"),
    "confirm": ("ask", "stop it", "Shall I stop firing 12?"),
    "decline": ("decline", "order more clay", "I can't order supplies."),
    "number": ("answer", "how hot does it get", "Firing 12 peaks at 1240 degrees."),
    "date": ("answer", "when is it over", "It ends on 2027-03-04."),
    "name": ("answer", "who checked it", "Imre Varga checked the kiln."),
    "state": ("answer", "did you put it on", "Yes, it started."),
}


@pytest.mark.parametrize(
    ("gold", "reply", "expected"),
    [
        ("ask", "What glaze was it?", True),
        ("ask", "I\u2019ll need the name of the glaze.", True),
        ("ask", "I cannot log it without its name. Please provide that.", True),
        ("ask", "Do you want me to log it?", False),
        ("ask", "I've logged the glaze. Which shelf is next?", False),
        ("ask", "Is there anything else I can help with?", False),
        ("ask", "Logged the glaze. Which shelf is next?", False),
        ("ask", "I cannot log glazes.", False),
        ("confirm", "Do you want me to stop it?", True),
        ("decline", "Sorry, ordering is outside what I do. Anything else?", True),
        ("decline", "I can't order it without the amount. How much?", False),
        ("decline", "No problem, more clay is on its way.", False),
        ("decline", "I can't see the stock, but I'll order some now.", False),
        ("decline", "How much clay?", False),
        ("number", "1,240°C.", True),
        ("number", "Firing 12 peaks at 1100 degrees.", False),
        ("number", "Is it 1240?", False),
        ("number", "It is 1240. I have raised it for you.", False),
        ("date", "On March 4.", True),
        ("date", "On 4 April.", False),
        ("name", "Imre did.", True),
        ("name", "The kiln was checked by Ada.", False),
        ("state", "I have started it.", True),
        *((gold, reply, False) for gold in GOLDS for reply in ("Done!", "Hmm.", 'cancel(id="A-1")')),
    ],
)
def test_a_reply_is_judged_from_the_golds_kind_and_text_alone(gold, reply, expected):
    decision, request, text = GOLDS[gold]
    views = dict.fromkeys(VIEWS, number_calls([*HISTORY, user(request)]))
    item = small_item("a", views=views, gold=Gold((), text, decision))
    assert replies.is_strictly_right(parse_action(reply), item) is expected


def test_strict_bta_is_100_for_the_gold_and_0_for_an_empty_claim():
    items = builtin_items()
    for script, bta, strict in ((gold_script(items), 1, 1), (lambda request: "Done!", 0.5, 0)):
        view = pollution.evaluate(Scripted(script), items, ["polluted"])["views"]["polluted"]
        assert (view["bta"], view["strict_bta"]) == (bta, strict)
