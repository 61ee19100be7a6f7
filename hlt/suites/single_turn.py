"""BFCL's single-turn Python categories, judged by BFCL's own checker."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hlt.chat.actions import Action, parse_action
from hlt.policy.protocol import Request, Response
from hlt.suites import bfcl, sample, scoring
from hlt.suites.contract import Case, Config, Metrics, Results, Suite, TableSpec
from hlt.suites.stats import Score, Unit

TABLE = TableSpec(
    "BFCL, single turn",
    "Category",
    {"{}": "categories.*", "Mean of the categories": ""},
    {"Accuracy": "accuracy", "Irrelevance, real replies only": "strict_irrelevance", "n": "n"},
)


def cases(config: Config) -> list[Case[bfcl.Question]]:
    questions = bfcl.single_turn(config.bfcl.categories)
    return pose(sample.balanced(questions, lambda q: q.category, config.data.limit, config.seed), config.seed)


def pose(questions: Sequence[bfcl.Question], seed: int = 0) -> list[Case[bfcl.Question]]:
    return [Case(f"bfcl/{q.id}/", q.id, q.id, Request(q.messages, q.tools, seed), q) for q in questions]


def score(case: Case[bfcl.Question], response: Response) -> Iterator[tuple[str, Unit]]:
    assert response.action
    yield "accuracy", case.unit(is_right(case.example, response.action), case.example.category)
    if not case.example.answers:
        # BFCL takes a broken call, or silence, for an abstention. This takes only a real reply.
        yield "strict_irrelevance", case.unit(scoring.is_reply(response.action))


def summarise(results: Results[bfcl.Question]) -> Metrics:
    accuracy = results.score("accuracy")
    categories = defaultdict(list)
    for unit in accuracy:
        categories[unit.stratum].append(unit)
    return {
        "accuracy": accuracy,
        "strict_irrelevance": results.score("strict_irrelevance"),
        "n": len(accuracy),
        "categories": {
            name: {"accuracy": Score(units), "n": len(units)} for name, units in categories.items()
        },
    }


def is_right(question: bfcl.Question, action: Action) -> bool:
    # BFCL does not ask whether the output was cut off, only which calls it holds.
    return bfcl.accepts(question, (parse_action(action.text) if action.kind == "truncated" else action).calls)


def _notes(case: Case[bfcl.Question], response: Response) -> Metrics:
    return {"right": is_right(case.example, response.action)} if response.action else {}


SUITE = Suite(score, cases, summarise, [TABLE], _notes)
