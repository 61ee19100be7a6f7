"""A policy that runs the model in this process."""

import dataclasses
import functools
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from hlt.chat.actions import parse_action
from hlt.chat.messages import Call, Message, assistant
from hlt.chat.normalise import normalise_tools
from hlt.chat.render import Renderer
from hlt.errors import UserError
from hlt.model import continuation, drafts
from hlt.model.continuation import per_prompt
from hlt.model.decoder import Model
from hlt.model.prefill import Prefill, prefill
from hlt.model.rating import Rating, rate
from hlt.model.tree import Tokens
from hlt.policy.batching import batches
from hlt.policy.protocol import Policy, Request, Response, Sampling
from hlt.policy.sampler import Steering, drawer, sample
from hlt.runtime import caches
from hlt.runtime.mesh import row_count

# Given a batch's prefill and its requests by row, says how to steer its decoding, if at all.
Steer = Callable[[Prefill, list[list[Request]]], Steering | None]

ROW_TOKENS = 14_336  # distinct prompt tokens in a row; with its completions that fills a 16,384-slot cache
KEPT_BYTES = 2 * 2**30  # per device, for the caches of recent batches
_KEPT_BATCHES = 32
_TURN_OPENING = 16  # tokens at a prompt's end that a template may write otherwise once the turn is past


@dataclasses.dataclass(frozen=True, eq=False)
class LocalPolicy(Policy):
    model: Model
    renderer: Renderer
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    batch_size: int = 16
    max_prompt_tokens: int = 16_384
    steer: Steer | None = None
    # Caches of recent batches, with the model that made each. Copies of a policy share the list.
    recent: list[tuple[Model, Prefill]] = dataclasses.field(default_factory=list, repr=False)

    def __repr__(self) -> str:
        return f"LocalPolicy({self.renderer.tokenizer.name_or_path!r})"

    @property
    def prompt_limit(self) -> int:
        return min(self.max_prompt_tokens, self.model.architecture.context)

    @property
    def can_rate(self) -> bool:
        """A rating is of the weights alone, so a guarded model has none."""
        return not self.steer and self.renderer.call_token is not None

    def fits(self, request: Request) -> bool:
        return len(self._prompt(request)) <= self.prompt_limit

    def respond(
        self, requests: Sequence[Request], sampling: Sampling | None = None
    ) -> Iterator[tuple[int, Response]]:
        prompts = [self._prompt(request) for request in requests]
        fitting = []
        for index, prompt in enumerate(prompts):
            if len(prompt) <= self.prompt_limit:
                fitting.append(index)
            else:
                yield index, Response(None, prompt_tokens=len(prompt), error=self._too_long(len(prompt)))
        start = time.perf_counter()
        for rows, filled in self._prefills(prompts, fitting):
            seeds = [
                np.array([_seed(requests[i], prompts[i]) for i in row], np.uint32).reshape(-1, 1)
                for row in rows
            ]
            asked = [[requests[i] for i in row] for row in rows]
            answers = self._answer(filled, asked, seeds, sampling or self.sampling)
            seconds = (time.perf_counter() - start) / sum(map(len, rows))
            for index, (tokens, odds, follows) in _by_index(rows, answers):
                text = self.renderer.decode(tokens)
                action = parse_action(text, tokens[-1] not in self.renderer.stop_ids, requests[index].tools)
                response = Response(action, text, len(prompts[index]), len(tokens), seconds=seconds)
                yield index, dataclasses.replace(response, call_odds=odds, follows_gold=follows)
            start = time.perf_counter()

    def complete(
        self, filled: Prefill, requests: list[list[Request]], seeds: Sequence[np.ndarray], sampling: Sampling
    ) -> list[list[list[Tokens]]]:
        """Decodes one batch, as `sample` does. The routed guard overrides this."""
        steering = self.steer and self.steer(filled, requests)
        hints = per_prompt(self._hints, requests)
        return sample(self.model, filled, seeds, sampling, self.renderer.stop_ids, steering, hints)

    def rate(self, requests: Sequence[Request]) -> list[Rating]:
        """For each request, the rating of its gold. The renderer must have a `call_token`."""
        golds, opening = [self._gold(request) for request in requests], self.renderer.call_token or 0
        return self._each(
            requests,
            lambda rows, filled: rate(self.model, filled, per_prompt(golds.__getitem__, rows), opening),
        )

    def log_probs(self, requests: Sequence[Request], replies: Sequence[Message]) -> list[np.ndarray]:
        """For each request, the log-probability of every token of its reply, the stop token last."""
        tokens = [self.renderer.reply(reply) for reply in replies]
        return self._each(
            requests,
            lambda rows, filled: continuation.log_probs(
                self.model, filled, [[tokens[i] for i in row] for row in rows]
            ),
        )

    def hidden_states(self, requests: Sequence[Request]) -> np.ndarray:
        """[requests, layers, width]: every layer's output at the last token of each prompt."""
        return np.stack(
            self._each(requests, lambda _, filled: continuation.last_token_states(self.model, filled))
        )

    def logits(self, token_ids: Sequence[int] | np.ndarray) -> np.ndarray:
        """[tokens, vocabulary]: the logits of the token after each one."""
        ids, vocabulary = np.asarray(token_ids), self.model.architecture.vocabulary
        if (
            ids.ndim != 1
            or not ids.size
            or ids.dtype.kind not in "iu"
            or not 0 <= ids.min() <= ids.max() < vocabulary
        ):
            raise UserError(f"logits takes a flat, non-empty list of token ids from 0 to {vocabulary - 1}.")
        if len(ids) > self.prompt_limit:
            raise UserError(self._too_long(len(ids)))
        ids = ids.astype(np.int32)
        rows = [[ids[:1]], *[[]] * (row_count(self.model.compute.mesh) - 1)]
        return continuation.sequence_logits(self.model, prefill(self.model, rows), ids)

    def _answer(
        self, filled: Prefill, requests: list[list[Request]], seeds: Sequence[np.ndarray], sampling: Sampling
    ) -> list[list[tuple[Tokens, float | None, bool | None]]]:
        """Each request's tokens, and the `call_odds` and `follows_gold` of its response."""
        is_rated = self.can_rate and all(request.gold for row in requests for request in row)
        opening = self.renderer.call_token if is_rated else None
        # The pass that rates a gold also checks it as a draft.
        if self.can_rate and drafts.suits(self.model):
            groups = per_prompt(self._begin, requests, filled.prompts, seeds)
            stops, limit = self.renderer.stop_ids, sampling.max_new_tokens
            drafts.decode(self.model, filled, groups, drawer(sampling), limit, stops, opening)
            return per_prompt(lambda own: (own[0].tokens, own[0].call_odds, own[0].follows_gold), groups)
        outputs = self.complete(filled, requests, seeds, sampling)
        if opening is None:
            return per_prompt(lambda own: (own[0], None, None), outputs)
        ratings = rate(self.model, filled, per_prompt(self._gold, requests), opening)
        return per_prompt(lambda own, rated: (own[0], rated.call_odds, rated.follows), outputs, ratings)

    def _begin(self, request: Request, prompt: Tokens, seeds: np.ndarray) -> list[drafts.Completion]:
        def watch(tokens: Tokens) -> None:
            if request.on_text:
                request.on_text(self.renderer.decode(tokens))

        gold = self._gold(request) if request.gold else None
        return [drafts.Completion(prompt, seed, self._hints(request), gold, watch) for seed in seeds]

    def _gold(self, request: Request) -> Tokens:
        return self.renderer.reply(request.gold or assistant())

    def _hints(self, request: Request) -> list[Tokens]:
        """A call to each tool, with a stand-in for each argument."""
        hints = []
        for tool in normalise_tools(list(request.tools)):
            name, schemas = tool["function"]["name"], tool["function"]["parameters"].get("properties", {})
            arguments = tuple((key, "x" if "string" in str(own) else 1) for key, own in schemas.items())
            hints.append(_skeleton(self.renderer, name, arguments))
        return hints

    def _prompt(self, request: Request) -> Tokens:
        return self.renderer.prompt(request.messages, request.tools, request.keep_reasoning)

    def _too_long(self, length: int) -> str:
        return (
            f"The prompt has {length} tokens, over the limit of {self.prompt_limit}. "
            "Shorten it, or raise model.max_prompt_tokens if the model's context allows."
        )

    def _each(
        self, requests: Sequence[Request], compute: Callable[[list[list[int]], Prefill], Iterable]
    ) -> list:
        prompts = [self._prompt(request) for request in requests]
        if (longest := max(map(len, prompts), default=0)) > self.prompt_limit:
            raise UserError(self._too_long(longest))
        results: dict[int, np.ndarray] = {}
        for rows, filled in self._prefills(prompts, range(len(prompts))):
            results.update(_by_index(rows, compute(rows, filled)))
        return [results[index] for index in range(len(prompts))]

    def _prefills(
        self, prompts: list[Tokens], chosen: Sequence[int]
    ) -> Iterator[tuple[list[list[int]], Prefill]]:
        mesh = self.model.compute.mesh
        for batch in batches([prompts[i] for i in chosen], row_count(mesh), self.batch_size, ROW_TOKENS):
            rows = [[chosen[i] for i in row] for row in batch]
            earlier = [kept for model, kept in self.recent if model is self.model]
            filled = prefill(self.model, [[prompts[i] for i in row] for row in rows], earlier)
            others = [(m, kept) for m, kept in self.recent if m is not self.model or not _holds(filled, kept)]
            self.recent[:] = [(self.model, filled), *others][:_KEPT_BATCHES]
            del earlier, others  # This generator would keep their caches alive.
            while (
                len(self.recent) > 1 and sum(kept.nbytes for _, kept in self.recent) > KEPT_BYTES * mesh.size
            ):
                self.recent.pop()
                caches.return_freed_memory(collect=False)
            yield rows, filled


def _holds(new: Prefill, old: Prefill) -> bool:
    """Whether every old conversation has gone on in `new`. Its turns would otherwise push out other ones."""
    return all(
        len(tree.find(prompt)) >= len(prompt) - _TURN_OPENING
        for tree, prompts in zip(new.trees, old.prompts, strict=True)
        for prompt in prompts
    )


@functools.lru_cache(maxsize=1024)
def _skeleton(renderer: Renderer, name: str, arguments: tuple[tuple[str, str | int], ...]) -> Tokens:
    return renderer.reply(assistant(calls=[Call(name, dict(arguments))]))


def _seed(request: Request, prompt: Tokens) -> int:
    return zlib.crc32(str(request.seed).encode() + prompt.tobytes())


def _by_index(rows: list[list[int]], results: Iterable) -> Iterator[tuple]:
    for row, values in zip(rows, results, strict=True):
        yield from zip(row, values, strict=False)
