"""Asks one model the same prompts under several guards, keeping every answer and all that was read from it."""

import dataclasses
import functools
import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import einops
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from hlt import common, console
from hlt.chat import json_schema
from hlt.escape.guard.bias import Bias
from hlt.escape.guard.file import Guard, RoutedGuard
from hlt.escape.guard.policy import with_bias
from hlt.escape.guard.probes import Pairs, conflict_score
from hlt.escape.guard.routed import RoutedPolicy
from hlt.escape.guard.router import Router, Routing
from hlt.escape.guard.signals import Signals, naming
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request, Response
from hlt.runtime import files, hosts
from hlt.runtime.mesh import row_count
from hlt.suites import loop
from hlt.suites.contract import Case, Metrics, Results, Suite

Responses = dict[str, Response]
Guards = Mapping[str, Guard | RoutedGuard | None]


class Contrast(NamedTuple):
    group: str
    aligned: Request  # with no conflict
    conflicting: Request


class Plan(NamedTuple):
    """What a guard is fitted, tuned and tested on."""

    contrasts: list[Contrast]  # for the probe
    validation: list[Case]
    test: list[Case]
    suite: Suite
    error: Callable[[Results], float]  # what the search lowers
    router: Router | None = None
    figures: Metrics | None = None


@dataclasses.dataclass
class Trials:
    config: ConfigDict
    workdir: epath.Path
    _arrays: dict[epath.Path, Sequence[np.ndarray]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def policy(self) -> LocalPolicy:
        policy = common.open_policy(self.config)
        assert isinstance(policy, LocalPolicy)
        return policy

    def hidden(self, requests: Sequence[Request]) -> np.ndarray:
        """[requests, layers, width] at each prompt's last token."""
        return np.concatenate(
            self._stored("hidden", requests, lambda new: self.policy.hidden_states(new)[:, None])
        )

    def signals(self, requests: Sequence[Request]) -> list[Signals]:
        read = RoutedPolicy.of(self.policy, Routing()).signals
        return [Signals(*arrays) for arrays in self._stored("signals", requests, read)]

    def pairs(self, contrasts: Sequence[Contrast]) -> Pairs:
        requests = [request for c in contrasts for request in (c.aligned, c.conflicting)]
        states = np.concatenate(
            [self.hidden(some) for some in self.batches(requests, "Reading hidden states")]
        )
        return einops.rearrange(states, "(pairs side) l w -> pairs side l w", side=2)

    def respond(self, cases: Sequence[Case], guards: Guards, doing: str) -> dict[str, Responses]:
        """Goes a batch at a time through all guards, so that a prompt is read once while its cache is at hand."""
        results: dict[str, Responses] = {name: {} for name in guards}
        for some in self.batches(cases, doing):
            batch = {case.key: case.request for case in some}
            known: dict[Any, Responses] = defaultdict(dict, {None: self._respond(batch, None)})
            for name, guard in guards.items():
                how = guard.routing if isinstance(guard, RoutedGuard) else guard.bias if guard else None
                opened = self._opened(guard, batch, known[None]) if guard else []
                if new := {key: batch[key] for key in opened if key not in known[how]}:
                    known[how] |= self._respond(new, how)
                results[name] |= known[None] | {key: known[how][key] for key in opened}
        return results

    def batches(self, things: Sequence, doing: str) -> Iterator[Sequence]:
        size = self.policy.batch_size * row_count(self.policy.model.compute.mesh)
        with console.progress(doing, len(things)) as advance:
            for start in range(0, len(things), size):
                yield (batch := things[start : start + size])
                advance(len(batch))

    def _opened(self, guard: Guard | RoutedGuard, batch: dict[str, Request], base: Responses) -> list[str]:
        """The keys at which a guard may act. At the others it writes what the base model did."""
        if isinstance(guard, Guard):
            scores = conflict_score(guard.probes, self.hidden(list(batch.values())))
            return [key for key, score in zip(batch, scores, strict=True) if score > guard.threshold]
        router, chosen = guard.routing.router, {}
        if router and (covered := {key: request for key, request in batch.items() if router.covers(request)}):
            best = (int(router.scores(each).argmax()) for each in self.signals(list(covered.values())))
            chosen = {
                key: batch[key].tools[index]["function"]["name"]
                for key, index in zip(covered, best, strict=True)
            }

        def stands(key: str) -> bool:
            action = base[key].action
            if not (action and action.calls):
                return bool(action and action.kind == "text")
            renderer, name = self.policy.renderer, chosen.get(key)
            is_chosen = not name or base[key].output.startswith(renderer.decode(naming(renderer, name)))
            return is_chosen and all(json_schema.fits(call, batch[key].tools) for call in action.calls)

        return [key for key in batch if not stands(key)]

    def _respond(self, requests: dict[str, Request], how: Bias | Routing | None) -> Responses:
        policy, name = self.policy, loop.digest(dataclasses.asdict(how)) if how else "base"
        if how:
            policy = with_bias(policy, how) if isinstance(how, Bias) else RoutedPolicy.of(policy, how)
        return loop.predict(policy, requests, self.workdir / "trials" / f"{name}.jsonl", "Decoding")

    def _stored(self, kind: str, requests: Sequence[Request], read: Callable[[list[Request]], Any]) -> list:
        """Each request's arrays. Only the first host writes them, so all keep what they have read in memory."""
        folder = self.workdir / "trials" / kind
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"{loop.prompt_digest(request)}.npz" for request in requests]
        for path in paths:
            if path not in self._arrays and path.exists():
                self._arrays[path] = list(np.load(io.BytesIO(path.read_bytes())).values())
        if new := {
            path: request for path, request in zip(paths, requests, strict=True) if path not in self._arrays
        }:
            self._arrays.update(zip(new, read(list(new.values())), strict=True))
            for path in new if hosts.is_first() else ():
                with files.replacing(path) as file:
                    np.savez(file, *self._arrays[path])
        return [self._arrays[path] for path in paths]
