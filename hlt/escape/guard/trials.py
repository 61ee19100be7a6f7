"""Asks one model the same prompts under several interventions, keeping every answer and hidden state."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from hlt import console
from hlt.escape.guard.baselines import ToolSteering, Vector, with_vectors
from hlt.escape.guard.bias import Bias
from hlt.escape.guard.policy import with_bias
from hlt.escape.guard.probes import Probe, conflict_score
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request, Response
from hlt.runtime import files
from hlt.runtime.mesh import row_count
from hlt.suites import loop
from hlt.suites.contract import Case

Responses = dict[str, Response]
Intervention = Bias | Vector | ToolSteering | None


class Method(NamedTuple):
    """An intervention, applied to the prompts whose conflict score is above the threshold."""

    intervention: Intervention = None
    threshold: float = -1.0  # No score is this low, so by default there is no gate.


class Trials:
    def __init__(self, policy: LocalPolicy, folder: epath.Path) -> None:
        self.policy, self._folder = policy, folder
        self._batch = policy.batch_size * row_count(policy.model.compute.mesh)
        (folder / "hidden").mkdir(parents=True, exist_ok=True)

    def hidden(self, requests: Sequence[Request]) -> np.ndarray:
        """[requests, layers, width] at each prompt's last token."""
        paths = [self._folder / "hidden" / f"{loop.prompt_digest(request)}.npy" for request in requests]
        distinct = dict(zip(paths, requests, strict=True))
        missing = [(path, request) for path, request in distinct.items() if not path.exists()]
        with console.progress("Reading hidden states", len(missing)) as advance:
            for start in range(0, len(missing), self._batch):
                batch = dict(missing[start : start + self._batch])
                for path, states in zip(batch, self.policy.hidden_states(list(batch.values())), strict=True):
                    with files.replacing(path) as file:
                        np.save(file, states)
                advance(len(batch))
        return np.stack([np.load(io.BytesIO(path.read_bytes())) for path in paths])

    def run(
        self, cases: Sequence[Case], probes: dict[str, Probe], methods: Mapping[Any, Method], description: str
    ) -> dict[Any, Responses]:
        """Goes a batch at a time through all methods, so that a prompt is read once while its cache is at hand."""
        results: dict[Any, Responses] = {name: {} for name in methods}
        with console.progress(description, len(cases)) as advance:
            for start in range(0, len(cases), self._batch):
                batch = {case.key: case.request for case in cases[start : start + self._batch]}
                scores = conflict_score(probes, self.hidden(list(batch.values())))
                known: dict[Intervention, Responses] = defaultdict(dict, {None: self._respond(batch, None)})
                for name, (intervention, threshold) in methods.items():
                    opened = [key for key, score in zip(batch, scores, strict=True) if score > threshold]
                    if new := {key: batch[key] for key in opened if key not in known[intervention]}:
                        known[intervention] |= self._respond(new, intervention)
                    results[name] |= known[None] | {key: known[intervention][key] for key in opened}
                advance(len(batch))
        return results

    def _respond(self, requests: dict[str, Request], intervention: Intervention) -> Responses:
        policy, name = self.policy, loop.digest(vars(intervention)) if intervention else "base"
        if isinstance(intervention, Bias):
            policy = with_bias(policy, intervention)
        elif intervention:
            vectors = {loop.prompt_digest(r): intervention.vector(r, self.hidden) for r in requests.values()}
            policy = with_vectors(policy, intervention.layer, vectors)
        return loop.predict(policy, requests, self._folder / f"{name}.jsonl", "Decoding")
