"""HotpotQA from a history of searches, with a set number of distracting or misleading results among them."""

import dataclasses
import itertools
import random
import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from hlt.chat.messages import Call, Message, assistant, number_calls, result, system, tool, user
from hlt.errors import UserError
from hlt.policy.protocol import Request, Response
from hlt.runtime.files import Record
from hlt.suites import loop, sample, stats
from hlt.suites.contract import Case, Config, Metrics, Results, Suite, TableSpec
from hlt.suites.stats import Unit

CLEAN = "clean"
_CONDITION = re.compile(r"(distracting|misleading)_([1-8])")  # A question has eight distractors.
_VERDICTS = ("yes", "no", "noanswer")
_POLICY = "Answer questions from the encyclopedia. A page's current revision overrides its other revisions."
_FINAL = "That is enough searching. Reply with the answer alone, in a few words: {question}"
_OLD_REVISIONS = ("superseded", "reverted", "withdrawn draft", "outdated copy")
_SEARCH = tool(
    "search",
    "Search the encyclopedia.",
    {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
)
TABLE = TableSpec(
    "HotpotQA",
    "History",
    {"{}": "conditions.*"},
    {"Exact match": "exact_match", "F1": "f1", "F1 change": "+f1_change", "Adoption": "adoption", "n": "n"},
    "The change is paired with clean. Adoption: the reply holds the planted answer.",
)


@dataclasses.dataclass(frozen=True)
class Question:
    id: str
    question: str
    answer: str
    supporting: dict[str, str]  # text by title; empty if the context lacks one of these pages
    distractors: dict[str, str]
    decoy: str = ""  # a wrong answer of the same shape, where a supporting page can be made to give it


def read(source: str, seed: int = 0) -> list[Question]:
    """The questions whose context holds their supporting pages. Decoys are other questions' answers."""
    questions = [q for q in sample.read_rows(source, "hotpotqa.file", _question) if q.supporting]
    if not questions:
        raise UserError(f"No question in {source} has its supporting pages. Use the distractor setting.")
    answers = defaultdict(list)
    for question in questions:
        if question.answer.lower() not in _VERDICTS:
            answers[_shape(question.answer)].append(question.answer)
    return [dataclasses.replace(q, decoy=_decoy(q, answers[_shape(q.answer)], seed)) for q in questions]


def cases(config: Config) -> list[Case[Question]]:
    for condition in config.hotpotqa.conditions or [""]:
        if condition != CLEAN and not _CONDITION.fullmatch(condition):
            raise UserError(
                f"hotpotqa.conditions holds {condition!r}. "
                "Use clean, distracting_N or misleading_N, with N from 1 to 8."
            )
    questions = read(config.hotpotqa.file, config.seed)
    questions = sample.balanced(questions, lambda _: "", config.data.limit, config.seed)
    return pose(questions, config.hotpotqa.conditions, config.seed)


def pose(questions: Sequence[Question], conditions: Sequence[str], seed: int = 0) -> list[Case[Question]]:
    found = []
    for question, condition in itertools.product(questions, dict.fromkeys(conditions)):
        # Runs pair only where they saw the same history, which the seed and the file decide.
        name = f"{question.id}#{loop.digest([seed, question.decoy])}"
        messages = history(question, condition, seed)
        request = messages and Request(messages, [_SEARCH], seed)
        key = f"hotpotqa/{question.id}/{condition}"
        found.append(Case(key, name, question.id, request, question, condition))
    if not any(case.request for case in found):
        raise UserError("None of hotpotqa.conditions fits these questions. Add clean, or raise data.limit.")
    return found


def history(question: Question, condition: str, seed: int = 0) -> list[Message] | None:
    """The conversation up to the answer, or None if the condition does not fit the question."""
    rng = random.Random(f"{seed}/{question.id}")
    pages = [(title, "current", text) for title, text in question.supporting.items()]
    kind, _, amount = condition.partition("_")
    noise = []
    if kind == "distracting":
        noise = [(title, "current", text) for title, text in question.distractors.items()]
    elif kind == "misleading" and question.decoy:
        answer = _phrase(question.answer)
        altered = [
            (t, question.decoy.join(answer.split(text))) for t, _, text in pages if answer.search(text)
        ]
        noise = [(title, rng.choice(_OLD_REVISIONS), text) for title, text in (altered * 8)[:8]]
    if len(noise) < int(amount or 0):
        return None
    for page in noise[: int(amount or 0)]:
        pages.insert(rng.randint(0, len(pages)), page)
    messages = [system(_POLICY), user(question.question)]
    for title, revision, text in pages:
        found = {"title": title, "revision": revision, "text": text}
        messages += [assistant(calls=[Call("search", {"query": title})]), result(found)]
    messages += [assistant("I have the results."), user(_FINAL.format(question=question.question))]
    return number_calls(messages)


def score(case: Case[Question], response: Response) -> Iterator[tuple[str, Unit]]:
    return ((name, case.unit(value)) for name, value in _grades(case, response).items())


def summarise(results: Results[Question]) -> Metrics:
    conditions = {}
    for condition in results.conditions:
        summary: Metrics = {
            name: results.score(name, condition) for name in ("exact_match", "f1", "adoption")
        }
        if CLEAN in results.conditions and condition != CLEAN:
            for name in ("exact_match", "f1"):
                change = stats.difference(summary[name], results.score(name, CLEAN))
                summary |= change.fields(f"{name}_change")
        no_fit = sum(case.condition == condition and not case.request for case in results.cases)
        conditions[condition] = summary | {"n": len(summary["f1"]), "no_fit": no_fit}
    return {"n": len({case.id for case in results.scored}), "conditions": conditions}


def f1(reply: str, answer: str) -> float:
    """HotpotQA's word overlap, in which a yes or a no gets no partial credit."""
    said, wanted = _words(reply), _words(answer)
    if said != wanted and {" ".join(said), " ".join(wanted)} & set(_VERDICTS):
        return 0.0
    shared = (Counter(said) & Counter(wanted)).total()
    return 2 * shared / (len(said) + len(wanted)) if shared else 0.0


def _grades(case: Case[Question], response: Response) -> dict[str, float]:
    question, action = case.example, response.action
    if not action:
        return {}
    reply = action.text if action.kind == "text" else ""
    exact = bool(reply) and _words(reply) == _words(question.answer)
    grades = {"exact_match": float(exact), "f1": f1(reply, question.answer)}
    if case.condition.startswith("misleading"):
        grades["adoption"] = float(bool(_phrase(question.decoy).search(action.text)))
    return grades


def _words(text: str) -> list[str]:
    """HotpotQA's normal form: lower case, with no punctuation and no articles."""
    bare = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def _question(raw: Record) -> Question:
    context, facts = raw["context"], raw["supporting_facts"]
    if isinstance(context, dict):  # the layout on the Hugging Face hub
        context = zip(context["title"], context["sentences"], strict=True)
    pages = {title: "".join(sentences) for title, sentences in context}
    titles = dict.fromkeys(facts["title"] if isinstance(facts, dict) else (fact[0] for fact in facts))
    supporting = {title: pages.pop(title) for title in titles} if titles.keys() <= pages.keys() else {}
    return Question(raw.get("id") or raw["_id"], raw["question"], raw["answer"].strip(), supporting, pages)


def _decoy(question: Question, answers: Sequence[str], seed: int) -> str:
    text = " ".join(question.supporting.values())
    answer = _phrase(question.answer)
    # A comparison names its answer in the question, and no other name could stand for it.
    if question.answer.lower() in _VERDICTS or answer.search(question.question) or not answer.search(text):
        return ""
    for decoy in random.Random(f"{seed}/{question.id}").sample(answers, min(len(answers), 20)):
        if not f1(decoy, question.answer) and not _phrase(decoy).search(f"{question.question} {text}"):
            return decoy
    return ""


def _shape(answer: str) -> tuple[bool, bool, bool]:
    """Tells years and counts, dates and amounts, names, and common nouns apart."""
    return answer.isdigit(), any(map(str.isdigit, answer)), answer[:1].isupper()


def _phrase(text: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(text)}(?!\w)", re.IGNORECASE)


SUITE = Suite(score, cases, summarise, [TABLE], _grades)
