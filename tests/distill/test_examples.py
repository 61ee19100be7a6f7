import dataclasses
import math

import pytest

from hlt import defaults
from hlt.bench.items import VIEWS, Gold, Item
from hlt.chat.messages import Call, user
from hlt.distill.examples import Examples, Viewer
from hlt.distill.settings import Recipe
from tests.runs import TOOLS


@pytest.mark.parametrize(
    ("replies", "changes", "odds"),
    [
        (2, {}, 3),
        (8, {}, 1 / 3),
        (0, {}, 11),
        (2, {"balance": False}, 1),
        (2, {"batching": "alternating"}, 1),
    ],
)
def test_the_margin_grows_with_the_odds_of_a_call_in_the_batches(tiny_policy, replies, changes, odds):
    golds = [Gold((), "Why?", "ask")] * replies + [Gold((Call("get_order", {}),))] * (10 - replies)
    views = dict.fromkeys(VIEWS, (user("Hello."),))
    items = [Item(str(n), str(n), "train", "none", TOOLS, views, gold) for n, gold in enumerate(golds)]
    recipe = Recipe(**defaults.train("sft"))
    recipe = dataclasses.replace(recipe, batch_size=10, steps=1, call_margin=0.25, **changes)
    viewer = Viewer(tiny_policy.renderer, "polluted", 1000)
    batch = Examples(items, viewer, viewer, recipe).of_step(1)
    assert [example.call_margin for example in batch] == pytest.approx([0.25 + math.log(odds)] * 10)


@pytest.mark.parametrize(
    ("kinds", "batching", "calls"),
    [
        (["cccr", "cccr"], "auto", [3, 3]),
        (["cccr", "rrrr"], "auto", [2, 2]),
        (["cccr", "rrrr"], "conversations", [0, 3]),
    ],
)
def test_auto_batching_leaves_no_batch_without_a_call(tiny_policy, kinds, batching, calls):
    golds = {"r": Gold((), "Why?", "ask"), "c": Gold((Call("get_order", {}),))}
    views = dict.fromkeys(VIEWS, (user("Hello."),))
    items = [
        Item(f"{group}-{n}", str(group), "train", "none", TOOLS, views, golds[kind])
        for group, conversation in enumerate(kinds)
        for n, kind in enumerate(conversation)
    ]
    recipe = Recipe(**defaults.train("sft") | {"batch_size": 4, "steps": 2, "batching": batching})
    viewer = Viewer(tiny_policy.renderer, "polluted", 1000)
    examples, call = Examples(items, viewer, viewer, recipe), viewer.renderer.reply(golds["c"].reply).tolist()
    assert sorted(sum(e.gold.tolist() == call for e in examples.of_step(step)) for step in (1, 2)) == calls
