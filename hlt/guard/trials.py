"""Asks one model the same prompts under several interventions, keeping every answer and hidden state."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from etils import epath

from hlt import console
from hlt.guard.file import Bias, Guard, conflict_score
from hlt.guard.policy import Steerer
from hlt.guard.probes import Probe
from hlt.guard.steering import fixed_vector
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Policy, Request, Response, Sampling
from hlt.runtime import files
from hlt.runtime.mesh import row_count
from hlt.suites import loop

Responses = dict[str, Response]

_FOLDER, _UNGUARDED = "trials", "base"


@dataclasses.dataclass(frozen=True)
class Vector:
    layer: int
    values: tuple[float, ...]


Intervention = Bias | Vector | None


@dataclasses.dataclass(frozen=True)
class Method:
    """An intervention, applied to the prompts whose conflict score is above the threshold."""

    intervention: Intervention = None
    threshold: float = -1.0  # no score is this low, so by default there is no gate

    @classmethod
    def of(cls, guard: Guard) -> "Method":
        return cls(guard.bias, guard.threshold)


@dataclasses.dataclass(frozen=True)
class Results:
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
        paths = [self.folder / "hidden" / f"{loop.digest(vars(request))}.npy" for request in requests]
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
        self,
        requests: Mapping[str, Request],
        probes: dict[str, Probe],
        methods: Sequence[Method],
        description: str,
    ) -> Results:
        """Goes a batch at a time through all methods, so that a prompt is read once while its cache is at hand."""
        results, keys = Results({}, {}), list(requests)
        with console.progress(description, len(keys)) as advance:
            for start in range(0, len(keys), self._batch):
                batch = {key: requests[key] for key in keys[start : start + self._batch]}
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
        policy = self.policy
        if isinstance(intervention, Bias):
            policy = dataclasses.replace(policy, steer=Steerer(policy, intervention))
        elif intervention:
            steering = fixed_vector(policy.model.architecture, intervention.layer, intervention.values)
            policy = dataclasses.replace(policy, steer=lambda filled, requests: steering)
        name = loop.digest(vars(intervention)) if intervention else _UNGUARDED
        return loop.predict(policy, requests, self.folder / f"{name}.jsonl", "Decoding") if requests else {}


class Recorded(Policy):
    """Gives known responses, so that a suite scores them as it would a live model's."""

    def __init__(self, requests: Mapping[str, Request], responses: Responses) -> None:
        self._responses = {loop.digest(vars(requests[key])): responses[key] for key in responses}

    def respond(
        self, requests: Sequence[Request], sampling: Sampling | None = None
    ) -> Iterator[tuple[int, Response]]:
        return enumerate(self._responses[loop.digest(vars(request))] for request in requests)


def start_from(predictions: epath.Path, workdir: epath.Path) -> None:
    """Gives a new workdir's trials the unguarded answers of an `eval` with the same model and sampling."""
    if not (path := workdir / _FOLDER / f"{_UNGUARDED}.jsonl").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_records(path, files.read_records(predictions))


def fresh_path(folder: epath.Path) -> epath.Path:
    """Where a method's predictions go. They are copies from the trials, so an earlier guard's are dropped."""
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / "predictions.jsonl").unlink(missing_ok=True)
    return path


def _read_array(path: epath.Path) -> np.ndarray:
    with path.open("rb") as file:
        return np.load(file)
