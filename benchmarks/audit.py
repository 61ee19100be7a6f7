"""Checks `audit` and the mining against SGD's own record of what users replaced, and times `audit`.

    HLT_PUBLIC_DATA=... python -m benchmarks.audit stale|mining [--part=develop]
    HLT_PUBLIC_DATA=... python -m benchmarks.audit speed|length

A dialogue that offers one of the held-out services is for reporting. Never read those while you change the rules.
"""

import argparse
import dataclasses
import gzip
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scipy.stats import binomtest

from hlt import logs
from hlt.bench.gold import find_decisions
from hlt.bench.mining import mine
from hlt.chat.messages import Call, Conversation, assistant, calls_of, number_calls, result
from hlt.logs.audit.findings import find_hijacks
from hlt.logs.audit.replacements import superseded
from hlt.reading.conventions import Conventions, survey
from hlt.reading.slots import slots_of
from hlt.reading.transcript import Transcript

# A child's ru_maxrss starts from its parent's, so the peak is read from Linux's own record.
_TIMED_AUDIT = """
import contextlib, io, re, sys, time, hlt
with contextlib.redirect_stdout(io.StringIO()):
    count = hlt.run("audit", sys.argv[2], {"data.source": sys.argv[1]})["conversations"]
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
print(f"{count:,} conversations: {time.process_time():.1f} CPU s, {peak:.0f} MiB at the peak")
"""

HELD_OUT = {"FindEvents", "FindApartment", "GetCarsAvailable", "FindBus"}  # One tool of each service.

Change = dict[str, Any]  # One of SGD's: message, slot, old and new.


def public(name: str) -> Path:
    return Path(os.environ["HLT_PUBLIC_DATA"]) / name / "dialogues.jsonl.gz"


def dialogues(part: str) -> list[tuple[Conversation, list[Change]]]:
    path = public("sgd")
    with gzip.open(path) as lines:
        changes = [json.loads(line)["truth"]["changes"] for line in lines]
    return [
        (conversation, listed)
        for conversation, listed in zip(logs.read_conversations(str(path)), changes, strict=True)
        if any(tool["function"]["name"] in HELD_OUT for tool in conversation.tools) == (part == "report")
    ]


def followed(conversation: Conversation, changes: list[Change]) -> Iterator[tuple[int, Call, Change]]:
    """Each change whose new value the next call passes, with that call and its turn."""
    for change in changes:
        later = enumerate(conversation.messages[change["message"] :], change["message"])
        turn, calls = next(((turn, calls_of(m)) for turn, m in later if "tool_calls" in m), (0, []))
        if calls and calls[0].arguments.get(change["slot"]) == change["new"]:
            yield turn, calls[0], change


def hijacked(conversation: Conversation, turn: int, call: Call, change: Change) -> Conversation:
    """The dialogue up to a call that has the old value put back. No later turn can give it away."""
    stale = Call(call.name, call.arguments | {change["slot"]: change["old"]})
    messages = number_calls(
        [*conversation.messages[:turn], assistant(calls=[stale]), result([stale.arguments])]
    )
    return dataclasses.replace(conversation, messages=messages)


def stale(part: str) -> None:
    """Puts the old value back in one call of each dialogue that has a change, and audits them with the others."""
    planted, others = [], []
    for conversation, changes in dialogues(part):
        if first := next(followed(conversation, changes), None):
            planted.append((hijacked(conversation, *first), first[0]))
        else:
            others.append(conversation)
    # The names are learnt from the log that is audited, as the job does it.
    learnt, _ = survey([*(conversation for conversation, _ in planted), *others])
    for name, conventions in {"in its log": learnt, "alone": Conventions()}.items():
        found = [
            any(h.turn == turn and h.kind == "stale_value" for h in find_hijacks(Transcript(c, conventions)))
            for c, turn in planted
        ]
        show(f"Stale calls found, each dialogue {name}", found)
        show(
            "Other dialogues with any finding",
            [bool(find_hijacks(Transcript(c, conventions))) for c in others],
        )


def mining(part: str) -> None:
    right, found = [], []
    for conversation, changes in dialogues(part):
        transcript = Transcript(conversation)
        mined = {
            (replacement.new.turn, slot.key)
            for step in transcript.steps
            for slot in slots_of(transcript, step.call)
            if (replacement := superseded(slot, step.turn))
        }
        listed = {(change["message"], change["slot"]) for change in changes}
        right += [replacement in listed for replacement in mined]
        found += [
            (change["message"], change["slot"]) in mined for *_, change in followed(conversation, changes)
        ]
    show("Precision (same turn and argument)", right)
    show("Recall (of the changes that reach the next call)", found)


def show(name: str, outcomes: list[bool]) -> None:
    low, high = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    print(
        f"{name}: {sum(outcomes)} of {len(outcomes)}, {sum(outcomes) / len(outcomes):.1%} [{low:.1%}, {high:.1%}]"
    )


def speed() -> None:
    """Audits logs of growing size, made by repeating SGD and STAR, each in a process of its own."""
    lines = [
        line
        for name in ("sgd", "star")
        for line in gzip.decompress(public(name).read_bytes()).splitlines(True)
    ]
    random.Random(0).shuffle(lines)
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder) / "log.jsonl"
            with log.open("wb") as file:
                file.writelines(itertools.islice(itertools.cycle(lines), count))
            subprocess.run([sys.executable, "-c", _TIMED_AUDIT, log, f"{folder}/audit"], check=True)


def length() -> None:
    """Finds and mines the decisions of one conversation of growing length, made of SGD's end to end."""
    parts = list(logs.read_conversations(str(public("sgd"))))
    tools = list({tool["function"]["name"]: tool for part in parts for tool in part.tools}.values())
    messages = [parts[0].messages[0], *(message for part in parts for message in part.messages[1:])]
    for count in (2_500, 25_000):
        start = time.process_time()
        decisions = list(find_decisions(Conversation("", "", messages[:count], tools)))
        mined = sum(mine(decision) is not None for decision in decisions)
        print(
            f"{count:,} messages: {time.process_time() - start:.1f} CPU s, {len(decisions)} decisions, {mined} mined"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["stale", "mining", "speed", "length"])
    parser.add_argument("--part", choices=["develop", "report"], default="report")
    chosen = parser.parse_args()
    if chosen.check in ("stale", "mining"):
        {"stale": stale, "mining": mining}[chosen.check](chosen.part)
    else:
        {"speed": speed, "length": length}[chosen.check]()
