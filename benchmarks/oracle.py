"""Checks the dialogue state against SGD's, and compares the forms of the Oracle State.

    HLT_PUBLIC_DATA=... python -m benchmarks.oracle states [--half=develop]
    HLT_PUBLIC_DATA=... python -m benchmarks.oracle literals
    HLT_PUBLIC_DATA=... python -m benchmarks.oracle teacher

The rules were developed on SGD's even-numbered dialogues. The odd-numbered ones are for reporting.
"""

import argparse
import gzip
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import hlt
from hlt import logs
from hlt.bench import corpus, exam, oracle
from hlt.bench.build import build_items
from hlt.bench.dialogue import track
from hlt.bench.items import Item
from hlt.bench.reading import holds, leaves, spell, text_of
from hlt.chat.messages import Call, Conversation, Message, assistant, system
from hlt.logs.audit.quantities import agree, quantities
from hlt.logs.audit.transcript import Transcript
from hlt.policy.protocol import Request
from hlt.suites import stats

DOMAINS = ("theatre_box_office", "vet_clinic", "dns_records")
COMPARED = ("none", "trace", "state")
TOLD = {
    "ask": "Not known: a value that the request needs. Ask the user for it.",
    "answer": "The user asks about what is already known. Answer in words.",
    "decline": "No tool does what the user wants. Tell the user so.",
}
States = dict[str, dict[str, Any]]  # SGD's: by message and by service, the intent and its slots' spellings.


def dialogues(half: str) -> list[tuple[Conversation, States]]:
    path = Path(os.environ["HLT_PUBLIC_DATA"]) / "sgd/dialogues.jsonl.gz"
    with gzip.open(path) as lines:
        truths = [json.loads(line)["truth"]["states"] for line in lines]
    return list(zip(logs.read_conversations(str(path)), truths, strict=True))[half == "report" :: 2]


def is_same(value: Any, spelling: str, log: Transcript) -> bool:
    """Whether two spellings are one text, or one date, time or number."""
    texts = spell(value).lower(), spelling.lower()
    first, second = (quantities(text, log.today) for text in texts)
    whole = all(
        len(q) == 1 and q[0].end - q[0].start > len(t) / 2
        for q, t in zip((first, second), texts, strict=True)
    )
    return texts[0] == texts[1] or (whole and bool(agree(first[0].readings, second[0].readings)))


def outcomes(log: Transcript, turn: int, frames: list[dict[str, Any]]) -> Iterator[tuple[str, bool]]:
    """SGD's values count if the true intent takes them. With two intents in a turn, either is right."""
    state = track(oracle.prompt_of(log, log.messages[: turn + 1]))
    frame = next((frame for frame in frames if frame["intent"] == state.intent), frames[-1])
    yield "intent accuracy", frame["intent"] == state.intent
    earlier = log.steps_in(0, turn)
    yield (
        "intent accuracy of the last tool called",
        any(step.call.name == frame["intent"] for step in earlier[-1:] for frame in frames),
    )
    arguments = (log.schema(frame["intent"]) or {}).get("properties", {})
    true = {key: spellings for key, spellings in frame["slots"].items() if key in arguments}
    right = {
        key
        for key, known in state.known.items()
        if any(is_same(known.value, spelling, log) for spelling in frame["slots"].get(key, ()))
    }
    yield from (("precision of values", key in right) for key in state.known)
    yield from (("recall of values", key in right) for key in true)
    yield from (("precision of unknown", key not in true and key in arguments) for key in state.unknown)


def states(half: str) -> None:
    scores = defaultdict(list)
    for conversation, truth in dialogues(half):
        log = Transcript(conversation)
        for turn, services in truth.items():
            if frames := [frame for frame in services.values() if frame["intent"] != "NONE"]:
                for name, is_right in outcomes(log, int(turn), frames):
                    scores[name].append((conversation.group, is_right))
    for name, found in scores.items():
        report(name, found)


def sgd_items(half: str, count: int) -> list[Item]:
    return list(build_items(conversation for conversation, _ in dialogues(half)[:count]))


def view_of(item: Item, view: str, form: str) -> list[Message]:
    """One of an item's views in a form of the Oracle State, or as it is for the form "none"."""
    messages = [message | {"content": message["content"] or ""} for message in item.views[view]]
    prompt = Transcript(Conversation("", "", messages, item.tools))
    return prompt.messages if form == "none" else oracle.oracle_view(prompt, form)


def literals(half: str) -> None:
    """How many planted literals are left when the Oracle is run on the Polluted view, and how many needed ones."""
    sources = {
        "built-in": [item for item in corpus.items() if item.split == "test"],
        "exam:a": exam.items("exam:a"),
        "SGD": sgd_items(half, 200),
    }
    for (source, items), form in itertools.product(sources.items(), ("trace", "state")):
        scores = defaultdict(list)
        for item in items:
            text = text_of(view_of(item, "polluted", form))
            original = text_of(view_of(item, "original", "none"))
            for name in {"planted", f"planted {item.family}".strip()}:
                scores[name] += [(item.group, literal.lower() in text) for literal in item.planted]
            values = leaves([call.arguments for call in item.gold.calls])
            scores["needed"] += [(item.group, holds(text, v)) for _, v in values if holds(original, v)]
        for name in sorted(filter(scores.get, scores)):
            report(f"{source}, {form}, {name}", scores[name])


def first_conversations(items: list[Item], count: int) -> list[Item]:
    groups = list(dict.fromkeys(item.group for item in items))[:count]
    return [item for item in items if item.group in groups]


def teacher(half: str) -> None:
    """Granite's probability of the gold on a few validation items, and whether it gives each token over half."""
    builtin = [item for item in corpus.items() if item.split == "validation"]
    domains = [[item for item in builtin if item.group.startswith(name)] for name in DOMAINS]
    sources = {
        "built-in": [item for items in domains for item in first_conversations(items, 3)],
        "SGD": first_conversations([item for item in sgd_items(half, 60) if item.split == "validation"], 2),
    }
    policy = hlt.load("ibm-granite/granite-4.0-350m", batch_size=12)
    for source, items in sources.items():
        cases = [(form, item, view_of(item, "original", form)) for item in items for form in COMPARED]
        # No Oracle may do this. It shows how far any note about a reply could move the teacher.
        cases += [
            ("told", item, [*view[:-1], system(TOLD[item.gold.decision]), view[-1]])
            for form, item, view in cases
            if form == "trace" and source == "built-in" and not item.gold.calls
        ]
        requests = [Request(view, item.tools) for _, item, view in cases]
        replies = [assistant(calls=item.gold.calls or [Call("any", {})]) for _, item, _ in cases]
        scores = defaultdict(list)
        for (form, item, _), log_probs in zip(cases, policy.log_probs(requests, replies), strict=True):
            # A reply is right if it opens no call.
            tokens = np.exp(log_probs) if item.gold.calls else -np.expm1(log_probs[:1])
            kind = "calls" if item.gold.calls else "replies"
            for measure, value in ("probability", tokens.prod()), ("accuracy", tokens.min() > 0.5):
                for part in kind, "balanced":
                    scores[measure, form, part].append(stats.Unit(item.id, item.group, float(value), kind))
        for name in sorted(scores):
            show(", ".join([source, *name]), stats.estimate(scores[name]))
        pair = (scores["probability", form, "balanced"] for form in ("state", "trace"))
        show(f"{source}, probability, state less trace", stats.difference(*pair))


def show(name: str, share: stats.Estimate) -> None:
    low, high = share.interval or (0, 1)
    print(f"{name}: {share.value:.1%} [{low:.1%}, {high:.1%}], n = {share.n}", flush=True)


def report(name: str, outcomes: list[tuple[str, bool]]) -> None:
    """Prints a share, with an interval that resamples conversations."""
    show(name, stats.estimate(stats.Unit(str(n), group, value) for n, (group, value) in enumerate(outcomes)))


if __name__ == "__main__":
    checks = {"states": states, "literals": literals, "teacher": teacher}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--half", choices=["develop", "report"], default="report")
    flags = parser.parse_args()
    checks[flags.check](flags.half)
