"""Decoding under the routed guard: the router's tool where the model would take another, and valid calls."""

import dataclasses
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from hlt.chat.spans import Span
from hlt.escape.guard import schemas
from hlt.escape.guard.lookahead import Lookahead
from hlt.escape.guard.router import Routing
from hlt.escape.guard.signals import Choice, Signals, naming
from hlt.escape.guard.steering import RANK, StagedBias, staged_bias
from hlt.model.architecture import LINEAR
from hlt.model.continuation import per_prompt
from hlt.model.decoder import NEVER
from hlt.model.prefill import Prefill, prefill
from hlt.model.tree import Tokens
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request, Sampling
from hlt.policy.sampler import draw

_MOST_REPAIRS = 16  # Each decodes the rest of the reply again.


@dataclasses.dataclass(eq=False)
class _Reply:
    """One reply in the making."""

    request: Request
    prompt: Tokens
    seed: int
    tokens: list[int] = dataclasses.field(default_factory=list)
    biased: Sequence[Span] = ()

    def draw(self, sampling: Sampling, scores: np.ndarray) -> int:
        """Adds a token, drawn from logits [vocabulary]."""
        self.tokens.append(int(_draw(sampling, scores, np.uint32(self.seed), len(self.tokens))))
        return self.tokens[-1]


Replies = list[list[_Reply]]  # by row


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RoutedPolicy(LocalPolicy):
    routing: Routing = dataclasses.field(default_factory=Routing)

    @classmethod
    def of(cls, policy: LocalPolicy, routing: Routing) -> "RoutedPolicy":
        fields = {field.name: getattr(policy, field.name) for field in dataclasses.fields(LocalPolicy)}
        if routing.bias:
            fields["batch_size"] = min(policy.batch_size, RANK)
        if LINEAR in policy.model.architecture.pattern:  # Its whole state is copied twice for each tool.
            fields["batch_size"] = 1
        return cls(**fields, routing=routing)

    @property
    def can_rate(self) -> bool:
        return False

    def signals(self, requests: Sequence[Request]) -> list[Signals]:
        """Each request must offer two tools or more."""

        def read(rows: list[list[int]], filled: Prefill) -> Iterator[list[Signals]]:
            choices = per_prompt(lambda index: Choice(self.renderer, requests[index]), rows)
            ahead = Lookahead(self.model, filled, per_prompt(lambda choice: choice.completions, choices))
            for row, own in enumerate(choices):
                yield [choice.read(ahead, row, i, ahead.scores(row, i)) for i, choice in enumerate(own)]

        return self._each(requests, read)

    def complete(
        self, filled: Prefill, requests: list[list[Request]], seeds: Sequence[np.ndarray], sampling: Sampling
    ) -> list[list[list[Tokens]]]:
        replies = per_prompt(_Reply, requests, filled.prompts, [row[:, 0].tolist() for row in seeds])
        self._finish(replies, self._route(replies, filled, sampling), sampling)
        # To draw again only where a token is not allowed gives what masking every step would, at no cost to the rest.
        unchecked = replies
        for _ in range(_MOST_REPAIRS):
            faults = {reply: fault for row in unchecked for reply in row if (fault := self._fault(reply))}
            if not faults:
                break
            unchecked = [[reply for reply in row if reply in faults] for row in unchecked]
            self._finish(unchecked, self._repair(unchecked, faults, filled, sampling), sampling)
        return per_prompt(lambda reply: [np.array(reply.tokens, np.int32)], replies)

    def _route(self, replies: Replies, filled: Prefill, sampling: Sampling) -> Prefill:
        """Begins each reply, and gives the cache that holds those beginnings."""
        router = self.routing.router
        if router is None or self.renderer.call_token is None:
            return filled
        choices = {
            r: Choice(self.renderer, r.request) for row in replies for r in row if router.covers(r.request)
        }
        if not choices:
            return filled
        completions = per_prompt(
            lambda r: choices[r].completions if r in choices else [r.prompt[-1:]], replies
        )
        ahead = Lookahead(self.model, filled, completions)
        for row, own in enumerate(replies):
            for prompt, reply in enumerate(own):
                if not (choice := choices.get(reply)):
                    continue
                scores = ahead.scores(row, prompt)
                taken = _follow(reply, choice.by_name, ahead.places[row][prompt], scores, sampling)
                if self._opens_call(reply.tokens, choice):  # Whether to call is for the model to say.
                    ranks = router.scores(choice.read(ahead, row, prompt, scores))
                    # The model's tool is known by the start of its name. Only a grammar holds it to the rest.
                    is_held = self.routing.bias or schemas.form_of(self.renderer)
                    if taken is None or ranks[taken] < ranks.max() or not is_held:
                        self._send_to(choice.names[ranks.argmax()], reply, choice)
                        continue
                if sampling.temperature:  # The sampler draws them again, and so goes on as with no guard.
                    reply.tokens = []
        return ahead.as_prefill()

    def _opens_call(self, tokens: list[int], choice: Choice) -> bool:
        """Where calls have no tag of their own, as in Llama 3, a reply in JSON begins like one."""
        if tokens[0] in self.renderer.tokenizer.added_tokens_decoder:
            return tokens[0] == self.renderer.call_token
        return self.renderer.decode(tokens).startswith(self.renderer.decode(choice.opening))

    def _send_to(self, name: str, reply: _Reply, choice: Choice) -> None:
        if self.routing.bias:
            reply.tokens, reply.biased = [], [span for span in choice.spans if span.tool == name]
        else:
            reply.tokens = naming(self.renderer, name).tolist()

    def _fault(self, reply: _Reply) -> schemas.Fault | None:
        return schemas.first_fault(self.renderer, np.array(reply.tokens), reply.request.tools)

    def _repair(
        self, replies: Replies, faults: dict[_Reply, schemas.Fault], filled: Prefill, sampling: Sampling
    ) -> Prefill:
        """Cuts each reply at its fault, and goes on with a token that the schemas allow and any that must follow."""
        own = prefill(self.model, per_prompt(lambda reply: reply.prompt, replies), [filled])
        ahead = Lookahead(
            self.model, own, per_prompt(lambda r: [np.array(r.tokens[: faults[r].at + 1])], replies)
        )
        for row, group in enumerate(replies):
            for prompt, reply in enumerate(group):
                (at, matcher), [places] = faults[reply], ahead.places[row][prompt]
                [scores] = ahead.scores(row, prompt, places[-1:]).values()
                allowed = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8))
                masked = np.full_like(scores, NEVER)
                masked[allowed] = scores[allowed]
                # Another seed, since the draw that was refused says something of the old one's numbers.
                reply.tokens, reply.biased, reply.seed = reply.tokens[:at], (), reply.seed ^ (at + 1)
                matcher.consume_token(reply.draw(sampling, masked))
                reply.tokens += matcher.compute_ff_tokens()
        return ahead.as_prefill()

    def _finish(self, replies: Replies, known: Prefill, sampling: Sampling) -> None:
        """Decodes the rest of each reply. `known` holds what has been read of it."""
        filled = prefill(
            self.model, per_prompt(lambda r: np.array([*r.prompt, *r.tokens], np.int32), replies), [known]
        )
        del known  # Its cache is as large as the one that decoding is about to make.

        def steer(filled: Prefill, _: object) -> StagedBias | None:
            biased, bias = per_prompt(lambda reply: reply.biased, replies), self.routing.bias
            if bias is None or not any(map(any, biased)):
                return None
            return staged_bias(bias, self.model.architecture, filled, biased, self.renderer)

        # The sampler counts its steps from 0, so a reply that has begun needs another seed.
        seeds = [
            np.array([(r.seed + len(r.tokens)) % 2**32 for r in row], np.uint32).reshape(-1, 1)
            for row in replies
        ]
        requests = per_prompt(lambda reply: reply.request, replies)
        rests = LocalPolicy.complete(
            dataclasses.replace(self, steer=steer), filled, requests, seeds, sampling
        )
        for row, outputs in zip(replies, rests, strict=True):
            for reply, [rest] in zip(row, outputs, strict=True):
                tokens = [*reply.tokens, *rest.tolist()][: sampling.max_new_tokens]
                stops = np.flatnonzero(np.isin(tokens, self.renderer.stop_ids))
                reply.tokens = tokens[: stops[0] + 1] if stops.size else tokens


def _follow(
    reply: _Reply,
    calls: Sequence[Tokens],
    places: Sequence[np.ndarray],
    scores: dict[int, np.ndarray],
    sampling: Sampling,
) -> int | None:
    """Draws the model's own tokens for as long as they begin one of `calls`. Gives the one that they reach."""
    left = list(range(len(calls)))
    while left and (depth := len(reply.tokens)) < len(calls[left[0]]):
        token = reply.draw(sampling, scores[places[left[0]][depth]])
        left = [index for index in left if calls[index][depth] == token]
    return left[0] if left else None


@jax.jit(static_argnums=0)
def _draw(sampling: Sampling, scores: jax.Array, seed: jax.Array, step: int) -> jax.Array:
    return draw(sampling, scores, jax.random.fold_in(jax.random.key(seed), step))
