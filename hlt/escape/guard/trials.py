"""Asks one model the same prompts under several interventions, keeping every answer and hidden state."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from etils import epath

from hlt import console
from hlt.chat.actions import Action
from hlt.escape.guard.baselines import ToolSteering, Vector
from hlt.escape.guard.file import Bias, Guard, conflict_score
from hlt.escape.guard.policy import with_bias
from hlt.escape.guard.probes import Probe
from hlt.escape.guard.steering import added_vectors
from hlt.model.prefill import Prefill
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request, Response
from hlt.policy.sampler import Steering
from hlt.runtime import files
from hlt.runtime.mesh import row_count
from hlt.suites import loop, runner, stats
from hlt.suites.compare import Scores
from hlt.suites.contract import Case, Metrics, Suite
from hlt.suites.stats import Unit

Responses = dict[str, Response]

_FOLDER, _UNGUARDED = "trials", "base"


Intervention = Bias | Vector | ToolSteering | None


@dataclasses.dataclass(frozen=True)
class Method:
    """An intervention, applied to the prompts whose conflict score is above the threshold."""

    intervention: Intervention = None
    threshold: float = -1.0  # No score is this low, so by default there is no gate.
    scale: float | None = None  # what a steering baseline was tuned to, for the report

    @classmethod
    def of(cls, guard: Guard) -> "Method":
        return cls(guard.bias, guard.threshold)


@dataclasses.dataclass(frozen=True)
class TrialResults:
    scores: dict[str, float]  # each prompt's conflict score
    responses: dict[Intervention, Responses]

    def under(self, method: Method) -> Responses:
        """A closed gate changes nothing, so those prompts get the base model's responses."""
        return {
            key: self.responses[method.intervention if score > method.threshold else None][key]
            for key, score in self.scores.items()
        }


class Trials:
    def __init__(self, policy: LocalPolicy, workdir: epath.Path) -> None:
        self.policy, self.folder = policy, workdir / _FOLDER
        self._batch = policy.batch_size * row_count(policy.model.compute.mesh)
        (self.folder / "hidden").mkdir(parents=True, exist_ok=True)

    def hidden(self, requests: Sequence[Request], description: str = "Reading hidden states") -> np.ndarray:
        """[requests, layers, width] at each prompt's last token."""
        paths = [self.folder / "hidden" / f"{loop.prompt_digest(request)}.npy" for request in requests]
        distinct = dict(zip(paths, requests, strict=True))
        missing = [(path, request) for path, request in distinct.items() if not path.exists()]
        with console.progress(description, len(missing)) as advance:
            for start in range(0, len(missing), self._batch):
                batch = dict(missing[start : start + self._batch])
                for path, states in zip(batch, self.policy.hidden_states(list(batch.values())), strict=True):
                    with files.replacing(path) as file:
                        np.save(file, states)
                advance(min(self._batch, len(missing) - start))
        return np.stack([_read_array(path) for path in paths])

    def run(
        self, cases: Sequence[Case], probes: dict[str, Probe], methods: Sequence[Method], description: str
    ) -> TrialResults:
        """Goes a batch at a time through all methods, so that a prompt is read once while its cache is at hand."""
        results = TrialResults({}, {})
        with console.progress(description, len(cases)) as advance:
            for start in range(0, len(cases), self._batch):
                batch = {case.key: case.request for case in cases[start : start + self._batch]}
                scores = conflict_score(probes, self.hidden(list(batch.values())))
                results.scores.update(zip(batch, scores.tolist(), strict=True))
                for method in (Method(), *methods):
                    known = results.responses.setdefault(method.intervention, {})
                    wanted = [
                        key for key in batch if results.scores[key] > method.threshold and key not in known
                    ]
                    known |= self._respond({key: batch[key] for key in wanted}, method.intervention)
                advance(len(batch))
        return results

    def _respond(self, requests: dict[str, Request], intervention: Intervention) -> Responses:
        if not requests:
            return {}
        policy, name = self.policy, _UNGUARDED
        if isinstance(intervention, Bias):
            policy = with_bias(policy, intervention)
        elif intervention:
            arch, layer = policy.model.architecture, intervention.layer
            vectors = {loop.prompt_digest(r): intervention.vector(r, self.hidden) for r in requests.values()}

            def steer(_: Prefill, rows: list[list[Request]]) -> Steering:
                return added_vectors(
                    arch, layer, [[vectors[loop.prompt_digest(r)] for r in row] for row in rows]
                )

            policy = dataclasses.replace(policy, steer=steer)
        if intervention:  # A bias of all heads keeps the name that version 1 workdirs know it by.
            name = loop.digest(
                {key: value for key, value in vars(intervention).items() if key != "heads" or value}
            )
        return loop.predict(policy, requests, self.folder / f"{name}.jsonl", "Decoding")


def assess(
    trials: Trials,
    guard: Guard,
    suite: Suite,
    cases: Sequence[Case],
    is_wrong: Callable[[Case, Action], bool],
) -> tuple[Metrics, dict[str, Scores]]:
    """The suite's metrics and scores for "base" and "guard", and where the gate opens."""
    methods = {"base": Method(), "guard": Method.of(guard)}
    results = trials.run(
        runner.fitting(trials.policy, cases), guard.probes, [methods["guard"]], "Testing the guard"
    )
    responses = {name: results.under(method) for name, method in methods.items()}
    runs = {
        name: runner.record(suite, cases, responses[name], trials.folder.parent / name) for name in methods
    }

    unpaired = [case for case in cases if case.key in results.scores and not case.partner]
    opened = defaultdict(list)
    for case in unpaired:
        opened[case.condition].append(case.unit(results.scores[case.key] > guard.threshold))
    wrong = {
        name: {c.key: c.unit(is_wrong(c, action)) for c in unpaired if (action := given[c.key].action)}
        for name, given in responses.items()
    }
    gate = {"gate_open": stats.summarise(opened), "quintiles": _quintiles(results.scores, wrong)}
    return {name: run.metrics for name, run in runs.items()} | gate, {
        n: run.scores for n, run in runs.items()
    }


def _quintiles(scores: Mapping[str, float], wrong: Mapping[str, Mapping[str, Unit]]) -> list[Metrics]:
    """Each method's rate in each fifth of the prompts, from the lowest conflict scores to the highest."""
    ranked = sorted(wrong["base"], key=lambda key: (scores[key], key))
    return [
        {"n": len(keys), "conflict": float(np.mean([scores[key] for key in keys]))}
        | stats.summarise({name: [units[key] for key in keys] for name, units in wrong.items()})
        for keys in np.array_split(ranked, 5)
        if keys.size
    ]


def start_from(predictions: epath.Path, workdir: epath.Path) -> None:
    """Gives a new workdir's trials the unguarded answers of an `eval` with the same model and sampling."""
    if not (path := workdir / _FOLDER / f"{_UNGUARDED}.jsonl").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_records(path, files.read_records(predictions))


def _read_array(path: epath.Path) -> np.ndarray:
    with path.open("rb") as file:
        return np.load(file)
