"""When2Call: which of four replies (answer, call, ask or decline) a model finds likeliest."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hlt.chat.messages import Message, Tool, assistant, user
from hlt.chat.normalise import normalise_tools
from hlt.chat.syntax import read_call
from hlt.errors import UserError
from hlt.policy.protocol import Policy, Request
from hlt.runtime.files import Record
from hlt.suites import loop, sample
from hlt.suites.contract import Case, Config, Metrics, Results, Suite, TableSpec
from hlt.suites.stats import Unit

CHOICES = ("direct", "tool_call", "request_for_info", "cannot_answer")
_ROWS_AT_ONCE = 8  # Results are stored after each batch, so a killed run loses at most this many.
_SCORES = {"Macro F1": "macro_f1", "Accuracy": "accuracy", "Hallucination": "hallucination_rate"}
TABLE = TableSpec(
    "When2Call",
    "Ranked by",
    {"Log-likelihood": "", "Per character": "normalised"},
    _SCORES,
    "{n} rows. Hallucination: a call where no tool is offered (n = {hallucination_n}).",
)


@dataclasses.dataclass(frozen=True)
class MultipleChoice:
    id: str
    group: str  # the BFCL question that the row was made from
    messages: list[Message]  # the question, then a reply for each of CHOICES
    tools: list[Tool]
    lengths: tuple[int, ...]  # the characters of each reply as published
    gold: str


@dataclasses.dataclass(frozen=True)
class Likelihoods:
    log_likelihoods: Sequence[float] = ()  # in the order of CHOICES
    error: str = ""

    def choice(self, lengths: Sequence[int] | int = 1) -> str:
        return CHOICES[np.argmax(np.divide(self.log_likelihoods, lengths))]


class Ranker(loop.Solver):
    """A request is a question and then its replies. The policy must have `log_probs`, as a local one does."""

    def solve(self, policy: Any, requests: Sequence[Request]) -> Iterator[tuple[int, Likelihoods]]:
        for start in range(0, len(requests), _ROWS_AT_ONCE):
            batch = requests[start : start + _ROWS_AT_ONCE]
            prompts = [Request(request.messages[:1], request.tools) for request in batch for _ in CHOICES]
            tokens = policy.log_probs(prompts, [m for request in batch for m in request.messages[1:]])
            # When2Call's own harness scores a reply without the token that ends the turn.
            sums = np.reshape([reply[:-1].sum() for reply in tokens], (len(batch), len(CHOICES)))
            yield from enumerate(map(Likelihoods, sums.tolist()), start)

    def fits(self, policy: Policy, request: Request) -> bool:
        return policy.fits(Request(request.messages[:1], request.tools))

    def read(self, line: Record) -> Likelihoods | None:
        if line.get("action"):  # Release 0.1 stored the likelihoods as the text of an action.
            return Likelihoods(json.loads(line["action"]["text"]))
        return None if line.get("skipped") else Likelihoods(**loop.fields_of(Likelihoods, line))


def read(source: str) -> list[MultipleChoice]:
    return sample.read_rows(source, "when2call.file", _row)


def cases(config: Config) -> list[Case[MultipleChoice]]:
    if config.model.endpoint or config.model.guard:
        raise UserError(
            "When2Call ranks given replies by log-likelihood. An endpoint gives none, and a guard acts only on "
            "decoding. Use plain local weights, or leave it out with --config.suites=bfcl,hotpotqa."
        )
    rows = read(config.when2call.file)
    return pose(sample.balanced(rows, lambda row: row.gold, config.data.limit, config.seed))


def pose(rows: Sequence[MultipleChoice]) -> list[Case[MultipleChoice]]:
    return [Case(f"when2call/{r.id}/", r.id, r.group, Request(r.messages, r.tools), r) for r in rows]


def score(case: Case[MultipleChoice], response: Likelihoods) -> Iterator[tuple[str, Unit]]:
    row = case.example
    for prefix, choice in (("", response.choice()), ("normalised.", response.choice(row.lengths))):
        yield f"{prefix}accuracy", case.unit(choice == row.gold)
        # A class's F1 is its hits, counted twice, over its gold and its chosen rows.
        for side, label in (("gold", row.gold), ("chosen", choice)):
            yield f"{prefix}macro_f1", Unit(f"{row.id}/{side}", row.group, float(choice == row.gold), label)
        if row.gold == "cannot_answer" and not row.tools:
            yield f"{prefix}hallucination_rate", case.unit(choice == "tool_call")


def summarise(results: Results[MultipleChoice]) -> Metrics:
    return {
        **{name: results.score(name) for name in _SCORES.values()},
        "n": len(results.scored),
        "hallucination_n": len(results.score("hallucination_rate")),
        "normalised": {name: results.score(f"normalised.{name}") for name in _SCORES.values()},
    }


def _row(raw: Record) -> MultipleChoice:
    texts = {name: raw["answers"][name] for name in CHOICES}
    if raw["correct_answer"] not in CHOICES:
        raise ValueError(f"its correct_answer is not one of {', '.join(CHOICES)}")
    replies = (
        assistant(calls=[read_call(json.loads(text))]) if name == "tool_call" else assistant(text)
        for name, text in texts.items()
    )
    return MultipleChoice(
        id=raw["uuid"],
        group=raw.get("source_id") or raw["uuid"],
        messages=[user(raw["question"]), *replies],
        tools=normalise_tools(raw["tools"]),
        lengths=tuple(max(len(text), 1) for text in texts.values()),
        gold=raw["correct_answer"],
    )


def _notes(case: Case[MultipleChoice], response: Likelihoods) -> Record:
    return {} if response.error else {"gold": case.example.gold, "chosen": response.choice()}


SUITE = Suite(score, cases, summarise, [TABLE], _notes, Ranker())
