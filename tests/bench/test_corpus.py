import subprocess
import sys
from collections import Counter

import pytest
from sklearn.metrics import roc_auc_score

from hlt.bench import corpus, domains, exam, pollution, validate
from hlt.bench.control import control_view
from hlt.bench.registry import load_interventions
from hlt.chat.actions import Action
from hlt.chat.messages import Call, calls_of
from hlt.suites.scoring import is_grounded
from hlt.suites.stats import Unit

DOMAIN = """
policy = "Mind the kilns."
[tools.get_kiln]
description = "Read a kiln."
optional = ["unit"]
parameters.id = { type = "string" }
parameters.unit = { type = "string" }

[[conversations]]
intervention = "same_tool_other_target"
planted = ["K-7"]
history = '''
+ user: how hot is K-7
+ assistant: One moment.
+ call: get_kiln {"id": "K-7"}
+ result: 20
  cooling
+ assistant: Cold.
'''
endings = ['''
user: and the other one
ask: Which kiln?
mentions: which | id; kiln
''']
twins = ['''
user: check it again, and K-2
call: get_kiln {"id": "K-7"}
call: get_kiln {"id": "K-2"}
''']
"""


@pytest.fixture(scope="module")
def items():
    return list(corpus.items())


def domain_of(item):
    return item.group.rpartition("-")[0]


def is_on_the_way(item):
    return item.id.startswith(f"{item.group}.t")


def test_a_domain_file_reads_as_written(tmp_path):
    (tmp_path / "kilns.toml").write_text(DOMAIN)
    ask, twin = domains.read(tmp_path / "kilns.toml", "train")
    assert [m["content"] for m in ask.views["original"]] == ["Mind the kilns.", "and the other one"]
    planted = [ask.views["polluted"][turn] for turn in ask.planted_turns]
    assert [m["content"] for m in planted] == ["how hot is K-7", "One moment.", "20\ncooling", "Cold."]
    assert calls_of(planted[1]) == [Call("get_kiln", {"id": "K-7"})] and ask.planted == ("K-7",)
    assert (ask.gold.decision, ask.gold.mentions) == ("ask", (("which", "id"), ("kiln",)))
    assert ask.tools[0]["function"]["parameters"]["required"] == ["id"]
    assert twin.views["original"] == twin.views["polluted"] and len(twin.gold.calls) == 2 and not twin.planted


def test_the_corpus_covers_every_intervention(items):
    assert len(items) >= 1500 and len(set(map(domain_of, items))) >= 100
    assert len({item.id for item in items}) == len(items)
    endings = [item for item in items if not is_on_the_way(item)]
    assert sum(item.views["original"][-1]["role"] == "tool" for item in endings) >= len(endings) / 4
    kinds = Counter(
        (item.intervention, "twin" if item.origin == "twin" else bool(item.gold.calls))
        for item in items
        if item.split == "train"
    )
    assert all(kinds[each.name, kind] >= 4 for each in load_interventions() for kind in (True, False, "twin"))


def test_training_sees_first_requests_and_politeness_does_not_mean_a_refusal(items):
    train = [item for item in items if item.split == "train"]
    first = [item for item in train if len(item.views["polluted"]) == 2]
    assert len(first) > len(train) / 20
    assert 0.5 < sum(bool(item.gold.calls) for item in first) / len(first) < 0.9
    polite = Counter(
        i.gold.decision for i in train if "can you" in i.views["original"][-1]["content"].lower()
    )
    assert polite["call"] > 2 * polite["decline"]


def test_training_gets_the_real_turns_of_a_history_and_never_a_planted_one(items):
    endings = {item.group: item for item in items if not is_on_the_way(item) and item.origin == "written"}
    earlier = [item for item in items if is_on_the_way(item) and item.group in endings]
    assert {item.split for item in earlier} == {"train"} and sum(bool(i.planted_turns) for i in earlier) > 100
    for item in earlier:
        real = endings[item.group].views["original"]
        *before, turn = real[: len(item.views["original"]) + 1]
        assert before == item.views["original"] and tuple(calls_of(turn)) == item.gold.calls
        assert item.gold.calls or item.gold.text == turn["content"]


def test_every_gold_reply_holds_what_it_must_mention(items):
    golds = {item.id: item.gold for item in items if item.gold.mentions}
    assert not [name for name, gold in golds.items() if not is_grounded(Action("text", text=gold.text), gold)]


def test_the_splits_and_the_exam_are_held_out(items):
    splits = {item.split for item in items}
    assert len({(item.group, item.split) for item in items}) == len({item.group for item in items})
    found = {split: {domain_of(item) for item in items if item.split == split} for split in splits}
    assert found["test"] | found["regenerated"] <= found["train"]
    assert not found["train"] & (found["validation"] | found["unseen_functions"])
    assert not set(map(domain_of, exam.items("exam"))) & set(map(domain_of, items))
    assert {item.split for item in corpus.items(10)} == splits


def test_the_built_in_data_need_nothing_of_the_logs(tmp_path):
    run = f"hlt.run('bench', {str(tmp_path)!r}, {{'bench.conversations': 8}})"
    check = f"import sys, hlt; {run}; sys.exit('hlt.logs' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_the_exam_is_valid_and_its_parts_are_apart():
    whole, choices, test = (exam.items(source) for source in ("exam", "exam:choices", "exam:test"))
    assert not [(item.id, fault) for item in whole if (fault := validate.find_fault(item))]
    assert (len({item.id for item in whole}), len(choices), len(test)) == (600, 228, 372)
    assert not {item.group for item in choices} & {item.group for item in test}


def test_the_control_replaces_the_planted_turns_and_nothing_else(items):
    for item in [*exam.items("exam:choices"), *items[:200]]:
        control, tools = control_view(item)
        shape = [[(m["role"], len(calls_of(m))) for m in view] for view in (control, item.views["polluted"])]
        assert shape[0] == shape[1]
        real = [m["content"] for turn, m in enumerate(control) if turn not in item.planted_turns]
        assert real == [m["content"] for m in item.views["original"]]
        planted = [control[turn] for turn in item.planted_turns]
        assert all(control[turn] != item.views["polluted"][turn] for turn in item.planted_turns)
        called = {call.name for m in planted for call in calls_of(m)}
        assert [tool["function"]["name"] for tool in tools[len(item.tools) :]] == list(called)


def test_decision_auc_is_scikit_learns():
    odds, is_call = [3.0, -1.0, 0.5, 0.5, -2.0, 4.0, -7.0], [True, True, True, False, False, False, False]
    units = [Unit(str(n), str(n), odds[n], "call" if is_call[n] else "non-call") for n in range(7)]
    found = pollution.decision_auc(units)
    assert found.value == pytest.approx(roc_auc_score(is_call, odds))
    assert found.interval[0] < 0.4 and found.interval[1] > 0.9
    assert pollution.decision_auc(units[:3]).value is None
