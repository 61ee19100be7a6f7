"""What a model shows of the tool that it means, before it writes a name."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hlt.chat import spans
from hlt.chat.messages import Call, assistant, to_json
from hlt.chat.normalise import normalise_tools
from hlt.chat.render import Renderer
from hlt.escape.guard.lookahead import Lookahead
from hlt.model.tree import Tokens, pack, shared_length
from hlt.policy.protocol import Request

_DESCRIPTION_TOKENS = 32  # Descriptions that are alike for longer get equal odds.


class Signals(NamedTuple):
    """For each tool, where a call's name is about to be written."""

    odds: np.ndarray  # [2, tools]: the log-probability of its name, and of its description in a name's place
    attention: np.ndarray  # [layers, heads, tools]: its share of the attention on descriptions and schemas


class Choice:
    """The tools of one request, and the beginnings of a call that tell them apart."""

    def __init__(self, renderer: Renderer, request: Request) -> None:
        functions = {tool["function"]["name"]: tool["function"] for tool in normalise_tools(request.tools)}
        opening = _shared(_call(renderer, "a"), _call(renderer, "b"))
        before = renderer.decode(opening).replace("name", "description")
        texts = [before + to_json(function["description"])[1:] for function in functions.values()]
        described = renderer.tokenizer(texts, add_special_tokens=False)["input_ids"]
        self.names, self.opening = list(functions), opening
        self.alike = _alike([function["description"] for function in functions.values()])
        self.spans = spans.find(
            renderer, request.messages, request.tools, request.keep_reasoning, turns=False
        )
        self.by_name = _until_distinct([_call(renderer, name) for name in functions])
        by_description = _until_distinct(
            [np.array(ids[: len(opening) + _DESCRIPTION_TOKENS]) for ids in described]
        )
        # The last token of a completion is never read, so any will do after the opening.
        self.completions = [*self.by_name, *by_description, np.append(opening, 0)]

    def read(self, ahead: Lookahead, row: int, prompt: int, scores: dict[int, np.ndarray]) -> Signals:
        """From a pass over `completions`, and its `scores`."""
        places, count = ahead.places[row][prompt], len(self.names)
        ways = slice(count), slice(count, 2 * count)
        odds = np.stack([_odds(self.completions[way], places[way], scores) for way in ways])
        unnamed = [span for span in self.spans if span.kind in ("descriptions", "schemas")]
        among = np.concatenate([np.arange(span.start, span.stop) for span in unnamed])
        owners = np.repeat([span.tool for span in unnamed], [span.stop - span.start for span in unnamed])
        is_owner = ((owners[:, None] == self.names) @ self.alike).astype(np.float32)
        return Signals(odds, ahead.attention(row, prompt, places[-1][-1], among) @ is_owner)


def naming(renderer: Renderer, name: str) -> Tokens:
    """A call to the tool, as far as its arguments."""
    return _shared(_call(renderer, name), renderer.reply(assistant(calls=[Call(name, {"a": 1})])))


@functools.lru_cache(maxsize=1024)
def _call(renderer: Renderer, name: str) -> Tokens:
    return renderer.reply(assistant(calls=[Call(name, {})]))


def _alike(descriptions: Sequence[str]) -> np.ndarray:
    """[tools, tools] bool. Attention cannot tell a text from its copy, so tools that quote one share theirs."""
    quotes = np.array([[bool(a and b and (a in b or b in a)) for b in descriptions] for a in descriptions])
    return quotes @ quotes | np.eye(len(quotes), dtype=bool)


def _shared(a: Tokens, b: Tokens) -> Tokens:
    return a[: shared_length(a, b)]


def _until_distinct(sequences: Sequence[Tokens]) -> list[Tokens]:
    """Each as far as its first token that no other has. The model would only copy the rest."""
    tree = pack(sequences)
    is_shared = tree.end - tree.first > 1
    return [tokens[: is_shared[path].sum() + 1] for tokens, path in zip(sequences, tree.paths, strict=True)]


def _odds(
    sequences: Sequence[Tokens], places: Sequence[np.ndarray], scores: dict[int, np.ndarray]
) -> np.ndarray:
    """Each sequence's log-probability, were the model allowed to write nothing but one of them."""
    allowed = defaultdict(set)
    steps = [list(zip(own, tokens, strict=True)) for own, tokens in zip(places, sequences, strict=True)]
    for place, token in (step for own in steps for step in own):
        allowed[place].add(token)
    totals = {place: np.logaddexp.reduce(scores[place][list(tokens)]) for place, tokens in allowed.items()}
    return np.array([sum(scores[place][token] - totals[place] for place, token in own) for own in steps])
