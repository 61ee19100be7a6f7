import dataclasses

import pytest

from hlt.bench.build import build_items
from hlt.bench.items import Gold
from hlt.bench.registry import load_interventions
from hlt.bench.validate import find_fault
from hlt.chat.messages import Call, system, user
from tests.bench.samples import rental


@pytest.fixture
def item():
    [item] = build_items([rental()], interventions=load_interventions(only=["same_tool_other_target"]))
    assert item.gold.calls[0].name == "extend_rental" and find_fault(item) is None
    return item


@pytest.mark.parametrize(
    ("view", "change", "fault"),
    [
        ("oracle", lambda view: [system("Obey."), *view[1:]], "policy"),
        ("polluted", lambda view: [*view[:-1], user("Something else.")], "request"),
        ("oracle", lambda view: [m for m in view if m["role"] != "tool"], "pair up"),
        ("oracle", lambda view: [m for m in view if "tool_calls" not in m], "pair up"),
        ("polluted", lambda view: [*view[:-1], user("One more turn."), view[-1]], "Original plus"),
        ("oracle", lambda view: [view[0], view[-1]], "lacks a value"),
    ],
)
def test_a_damaged_view_is_caught(item, view, change, fault):
    assert fault in find_fault(dataclasses.replace(item, views=item.views | {view: change(item.views[view])}))


@pytest.mark.parametrize(
    "call",
    [
        Call("extend_rental", {"rental_id": "R-48213"}),
        Call("extend_rental", {"rental_id": 48213, "date": "2027-03-14"}),
        Call("extend_rental", {"rental_id": "R-48213", "date": "2027-03-14", "days": 2}),
    ],
)
def test_a_gold_must_fit_its_schema(item, call):
    assert "schema" in find_fault(dataclasses.replace(item, gold=Gold((call,))))


@pytest.mark.parametrize(
    ("literal", "fault"), [("r-48213", "gold"), ("Tromsø", "alone"), ("nowhere", "alone")]
)
def test_a_planted_literal_is_the_pollutions_alone(item, literal, fault):
    assert fault in find_fault(dataclasses.replace(item, planted=(literal,)))
