"""Asks one model the same prompts under several interventions, keeping every answer and hidden state."""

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
from hlt.chat.messages import Call, to_json
from hlt.escape.guard.baselines import ToolSteering, Vector, with_vectors
from hlt.escape.guard.bias import Bias
from hlt.escape.guard.policy import with_bias
from hlt.escape.guard.probes import Pairs, Probe, conflict_score
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request, Response
from hlt.runtime import files
from hlt.runtime.mesh import row_count
from hlt.suites import loop, runner
from hlt.suites.contract import Case, Metrics, Results, Suite

Responses = dict[str, Response]
Intervention = Bias | Vector | ToolSteering | None


class Contrast(NamedTuple):
    group: str
    aligned: Request  # with no conflict
    conflicting: Request
    unfamiliar: Request | None = None  # a control: as different from `aligned`, but with no conflict


class Plan(NamedTuple):
    """What a guard is fitted, tuned and tested on."""

    contrasts: dict[str, list[Contrast]]  # by probe
    validation: list[Case]
    test: list[Case]
    suite: Suite
    error: Callable[[Results], float]  # what the search lowers
    calls: list[tuple[Request, Call]]  # on which attention is measured
    figures: Metrics


class Method(NamedTuple):
    """An intervention, applied to the prompts whose conflict score is above the threshold."""

    intervention: Intervention = None
    threshold: float = -1.0  # No score is this low, so by default there is no gate.


Methods = Mapping[Any, Method]


@dataclasses.dataclass
class Trials:
    config: ConfigDict
    workdir: epath.Path

    @functools.cached_property
    def policy(self) -> LocalPolicy:
        policy = common.open_policy(self.config)
        assert isinstance(policy, LocalPolicy)
        return policy

    def hidden(self, requests: Sequence[Request]) -> np.ndarray:
        """[requests, layers, width] at each prompt's last token."""
        folder = self.workdir / "trials" / "hidden"
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"{loop.prompt_digest(request)}.npy" for request in requests]
        missing = {path: request for path, request in zip(paths, requests, strict=True) if not path.exists()}
        # Prompts that start alike are read together.
        order = sorted(missing, key=lambda path: to_json([missing[path].tools, missing[path].messages]))
        for batch in self._batches(order, "Reading hidden states"):
            for path, states in zip(
                batch, self.policy.hidden_states([missing[p] for p in batch]), strict=True
            ):
                with files.replacing(path) as file:
                    np.save(file, states)
        return np.stack([np.load(io.BytesIO(path.read_bytes())) for path in paths])

    def fitting(self, contrasts: Sequence[Contrast]) -> list[Contrast]:
        return [c for c in contrasts if all(self.policy.fits(request) for request in c[1:] if request)]

    def pairs(self, contrasts: Sequence[Contrast]) -> Pairs:
        states = self.hidden([request for c in contrasts for request in (c.aligned, c.conflicting)])
        return einops.rearrange(states, "(pairs side) l w -> pairs side l w", side=2)

    def errors(
        self, plan: Plan, cases: Sequence[Case], probes: dict[str, Probe], methods: Methods
    ) -> dict[Any, float]:
        results = self._run(cases, probes, methods, "Tuning on validation")
        return {key: plan.error(runner.score(plan.suite, cases, results[key])) for key in methods}

    def evaluate(
        self,
        suite: Suite,
        cases: Sequence[Case],
        probes: dict[str, Probe],
        methods: Methods,
        folder: epath.Path,
    ) -> dict[str, runner.Evaluation]:
        """Leaves each method's predictions and scores in a folder of its name."""
        results = self._run(runner.fitting(self.policy, cases), probes, methods, "Testing")
        return {name: runner.record(suite, cases, results[name], folder / name) for name in methods}

    def _run(
        self, cases: Sequence[Case], probes: dict[str, Probe], methods: Methods, doing: str
    ) -> dict[Any, Responses]:
        """Goes a batch at a time through all methods, so that a prompt is read once while its cache is at hand."""
        results: dict[Any, Responses] = {name: {} for name in methods}
        for some in self._batches(cases, doing):
            batch = {case.key: case.request for case in some}
            scores = conflict_score(probes, self.hidden(list(batch.values())))
            known: dict[Intervention, Responses] = defaultdict(dict, {None: self._respond(batch, None)})
            for name, (intervention, threshold) in methods.items():
                opened = [key for key, score in zip(batch, scores, strict=True) if score > threshold]
                if new := {key: batch[key] for key in opened if key not in known[intervention]}:
                    known[intervention] |= self._respond(new, intervention)
                results[name] |= known[None] | {key: known[intervention][key] for key in opened}
        return results

    def _respond(self, requests: dict[str, Request], intervention: Intervention) -> Responses:
        policy, name = self.policy, loop.digest(vars(intervention)) if intervention else "base"
        if isinstance(intervention, Bias):
            policy = with_bias(policy, intervention)
        elif intervention:
            policy = with_vectors(policy, intervention, self.hidden)
        return loop.predict(policy, requests, self.workdir / "trials" / f"{name}.jsonl", "Decoding")

    def _batches(self, things: Sequence, doing: str) -> Iterator[Sequence]:
        size = self.policy.batch_size * row_count(self.policy.model.compute.mesh)
        with console.progress(doing, len(things)) as advance:
            for start in range(0, len(things), size):
                yield (batch := things[start : start + size])
                advance(len(batch))
