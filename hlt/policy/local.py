"""A policy that runs the model in this process."""

import dataclasses
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from hlt.chat.actions import parse_action
from hlt.chat.messages import Message, assistant
from hlt.chat.render import Renderer
from hlt.errors import UserError
from hlt.model import continuation
from hlt.model.decoder import Model
from hlt.model.prefill import Prefill, prefill
from hlt.model.rating import Rating, rate
from hlt.model.tree import Tokens
from hlt.policy.batching import batches
from hlt.policy.protocol import Policy, Request, Response, Sampling
from hlt.policy.sampler import Steering, sample
from hlt.runtime import caches
from hlt.runtime.mesh import row_count

# Given a batch's prefill and its requests by row, says how to steer its decoding, if at all.
Steer = Callable[[Prefill, list[list[Request]]], Steering | None]

ROW_TOKENS = 14_336  # distinct prompt tokens in a row; with its completions that fills a 16,384-slot cache
KEPT_BYTES = 2 * 2**30  # per device, for the caches of recent batches
_KEPT_BATCHES = 8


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
            outputs = self.complete(filled, asked, seeds, sampling or self.sampling)
            seconds = (time.perf_counter() - start) / sum(map(len, rows))
            is_rated = self.can_rate and all(request.gold for request in requests)
            ratings = dict(_by_index(rows, self._rate(requests, rows, filled))) if is_rated else {}
            for index, [tokens] in _by_index(rows, outputs):
                text = self.renderer.decode(tokens)
                action = parse_action(text, tokens[-1] not in self.renderer.stop_ids, requests[index].tools)
                response = Response(action, text, len(prompts[index]), len(tokens), seconds=seconds)
                if rating := ratings.get(index):
                    response = dataclasses.replace(
                        response, call_odds=rating.call_odds, follows_gold=rating.follows
                    )
                yield index, response
            start = time.perf_counter()

    def complete(
        self, filled: Prefill, requests: list[list[Request]], seeds: Sequence[np.ndarray], sampling: Sampling
    ) -> list[list[list[Tokens]]]:
        """Decodes one batch, as `sample` does. The routed guard overrides this."""
        steering = self.steer and self.steer(filled, requests)
        return sample(self.model, filled, seeds, sampling, self.renderer.stop_ids, steering)

    def rate(self, requests: Sequence[Request]) -> list[Rating]:
        """For each request, the rating of its gold. The renderer must have a `call_token`."""
        return self._each(requests, lambda rows, filled: self._rate(requests, rows, filled))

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

    def _rate(
        self, requests: Sequence[Request], rows: list[list[int]], filled: Prefill
    ) -> list[list[Rating]]:
        golds = [[self.renderer.reply(requests[i].gold or assistant()) for i in row] for row in rows]
        return rate(self.model, filled, golds, self.renderer.call_token or 0)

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
            self.recent.insert(0, (self.model, filled))
            del self.recent[_KEPT_BATCHES:]
            while (
                len(self.recent) > 1 and sum(kept.nbytes for _, kept in self.recent) > KEPT_BYTES * mesh.size
            ):
                self.recent.pop()
                caches.return_freed_memory(collect=False)
            yield rows, filled


def _seed(request: Request, prompt: Tokens) -> int:
    return zlib.crc32(str(request.seed).encode() + prompt.tobytes())


def _by_index(rows: list[list[int]], results: Iterable) -> Iterator[tuple]:
    for row, values in zip(rows, results, strict=True):
        yield from zip(row, values, strict=False)
