import dataclasses
import functools
import re
import string
from collections import defaultdict

import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

from hlt.bench import worlds
from hlt.bench.build import BuildSettings, Tally
from hlt.bench.items import SPLITS
from hlt.bench.job import exam_items
from hlt.bench.reading import text_of
from hlt.bench.registry import load_interventions
from hlt.bench.worlds.domain import load_domains
from hlt.bench.worlds.traces import TRACES
from hlt.chat.json_schema import fits
from hlt.chat.messages import Call
from tests.runs import refusal, run

PLUGIN = """
from hlt.bench.registry import intervention

@intervention("entity_binding", "call")
def colleagues_errand(decision, author):
    call = author.elsewhere(decision.gold.calls[0])
    outcome = author.outcome(call)
    reply = {"role": "assistant", "content": author.report(call, outcome)}
    return author.place([author.ask(call, "ask_other"), *author.act(call, outcome), reply], about=call)
"""


@functools.cache
def built():
    [first, *_] = load_interventions()
    tally = Tally()
    interventions = [dataclasses.replace(first, name=name) for name in TRACES]
    return list(worlds.items(390, BuildSettings(), interventions, tally)), tally


def by(key, value):
    found = defaultdict(set)
    for item in built()[0]:
        found[key(item)].add(value(item))
    return found


def request(item):
    return re.sub(r"\d+", "0", item.views["original"][-1]["content"].lower())


def placeholders(text):
    return {name for _, name, _, _ in string.Formatter().parse(text) if name}


@pytest.mark.parametrize("domain", load_domains(), ids=lambda domain: domain.name)
def test_a_request_states_just_the_values_that_its_gold_needs(domain):
    for scene in domain.scenes:
        assert all(scene.query in text for text in scene.requests)
    for operation in domain.operations:
        names = ["it"] * operation.targeted + list(operation.parameters)
        assert all(placeholders(text) == set(names) for text in operation.requests)
        assert all(placeholders(text) == set(names[:-1]) for text in operation.vague)
        for remark, later in operation.told:
            assert names[-1] in placeholders(remark) and placeholders(later) == set(names[:-1])
        usual = {name: parameter.values[0].json for name, parameter in operation.parameters.items()}
        usual |= {domain.id_name: 1 if domain.has_integer_ids else "a"} if operation.targeted else {}
        for name, parameter in operation.parameters.items():
            assert all(
                fits(Call(operation.name, usual | {name: v.json}), domain.tools) for v in parameter.values
            )


def test_domains_and_requests_are_held_out():
    policies = by(lambda item: item.split, lambda item: item.views["original"][0]["content"])
    requests = by(lambda item: item.split, request)
    for split in ("validation", "test", "unseen_functions"):
        assert not policies[split] & policies["train"]
        assert not requests[split] & requests["train"]
    decisions = by(lambda item: item.split, lambda item: item.gold.decision)
    assert decisions == {split: {"call", "ask", "answer", "decline"} for split in SPLITS}


def test_the_planted_turns_do_not_give_the_decision_away():
    items, tally = built()
    assert len(items) > 0.98 * tally.decisions
    kinds = by(lambda item: item.intervention, lambda item: bool(item.gold.calls))
    assert kinds == {name: {True, False} for name in TRACES}
    traces = [text_of(item.views["polluted"][turn] for turn in item.planted_turns) for item in items]
    classifier = make_pipeline(TfidfVectorizer(), LogisticRegression(class_weight="balanced"))
    scores = cross_val_score(
        classifier,
        traces,
        [bool(item.gold.calls) for item in items],
        groups=[item.group for item in items],
        cv=GroupKFold(3),
        scoring="balanced_accuracy",
    )
    assert scores.mean() < 0.6


def test_a_users_own_intervention_joins_the_others(tmp_path):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    metrics = run(
        "bench", tmp_path / "run", f"--config.bench.plugins={plugin}", "--config.bench.conversations=60"
    )
    assert metrics["by_intervention"].keys() == {"colleagues_errand", *(i.name for i in load_interventions())}


def test_the_exam_is_scored_by_halves_and_never_trained_on(tmp_path, capsys):
    whole = run("bench", tmp_path / "whole", "--config.data.source=exam")
    assert (whole["items"], whole["by_decision"]["call"]) == (144, 88)
    assert {item.id[0] for item in exam_items("exam:b")} == {"b"}
    flags = "--config.data.source=exam:a", "--config.data.split=all"
    assert "scoring only" in refusal(capsys, "distill", tmp_path / "trained", *flags)


def test_no_request_of_the_exam_is_trained_on():
    trained = {request(item) for item in built()[0] if item.split == "train"}
    assert not {text for text in map(request, exam_items("exam")) if len(text.split()) > 3} & trained
