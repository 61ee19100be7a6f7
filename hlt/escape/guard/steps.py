"""What both kinds of guard do: fit the probes, tune the bias on validation, and test the result."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from hlt import common, console
from hlt.chat.messages import Call, to_json
from hlt.escape.guard import attention, bias, file, probes
from hlt.escape.guard.file import Guard
from hlt.escape.guard.policy import fingerprint
from hlt.escape.guard.probes import Probe, StatePairs
from hlt.escape.guard.trials import Method, Responses, Trials
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request
from hlt.suites import runner, stats
from hlt.suites.compare import Scores
from hlt.suites.contract import Case, Suite

Error = Callable[[Sequence[Case], Responses], float]


class Contrast(NamedTuple):
    group: str
    aligned: Request  # with no conflict
    conflicting: Request
    unfamiliar: Request | None = None  # a control: as different from `aligned`, but with no conflict


@dataclasses.dataclass
class Steps:
    """Each step adds its figures to `metrics`."""

    config: ConfigDict
    workdir: epath.Path
    metrics: dict[str, Any]
    probes: dict[str, Probe] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def trials(self) -> Trials:
        return Trials(open_local(self.config), self.workdir / "trials")

    def fit(self, examples: Mapping[str, Sequence[Contrast]]) -> dict[str, StatePairs]:
        """Fits a probe on each list of examples, less those that are too long. Returns the states it saw."""
        hidden, settings = self.trials.hidden, self.config.probe
        kept = {
            name: [c for c in contrasts if all(map(self.trials.policy.fits, filter(None, c[1:])))]
            for name, contrasts in examples.items()
        }
        for contrasts in kept.values():
            probes.require_groups([contrast.group for contrast in contrasts])
        # Prompts that start alike are read together, whichever probe they are for.
        every = itertools.chain(*kept.values())
        together = sorted(every, key=lambda c: to_json([c.aligned.tools, c.aligned.messages]))
        hidden([request for c in together for request in (c.aligned, c.conflicting)])

        states, self.metrics["probes"] = {}, {}
        for name, contrasts in kept.items():
            groups, aligned, conflicting, _ = zip(*contrasts, strict=True)
            states[name] = StatePairs(hidden(aligned), hidden(conflicting), groups)
            self.probes[name], figures = probes.study(states[name], settings.l2, self.config.seed)
            controls = [(row, c.unfamiliar) for row, c in enumerate(contrasts) if c.unfamiliar]
            if held_out := dict(controls[: min(settings.controls, len(set(groups)) // 5)]):
                rows, unfamiliar = np.array(list(held_out)), hidden(list(held_out.values()))
                layer = self.probes[name].layer
                figures["control"] = probes.control(states[name], rows, unfamiliar, layer, settings.l2)
            self.metrics["probes"][name] = figures
        return states

    def tune(self, cases: Sequence[Case], error: Error) -> Guard:
        """Tries every combination under `search`, and saves the best guard. Ties go to the earlier."""
        search, model = self.config.search, self.trials.policy.model
        arch, found = model.architecture, list(self.probes.values())
        biases = {}
        for layers, strength, spans in itertools.product(search.layers, search.strengths, search.spans):
            # The first probe places the selection stage, and the last the argument stage.
            placed = [bias.place(layers, probe.layer, arch.layers, arch.attention_layers) for probe in found]
            biases[layers, strength, spans] = bias.RULES[spans](strength, placed[0], placed[-1])
        methods = {(*key, tau): Method(biases[key], tau) for key in biases for tau in search.thresholds}
        results = self.trials.run(cases, self.probes, {"base": Method(), **methods}, "Tuning on validation")
        errors = {key: error(cases, responses) for key, responses in results.items()}

        best = min(methods, key=errors.__getitem__)
        threshold = best[-1] if errors[best] <= errors["base"] else file.NEVER
        guard = Guard(self.config.model.source, fingerprint(model), self.probes, threshold, biases[best[:-1]])
        file.save(guard, self.workdir / file.FILE_NAME)
        console.log(f"Wrote {self.workdir / file.FILE_NAME}.")
        rows = [
            dict(zip(("layers", "strength", "spans", "threshold"), key, strict=True))
            | {"error": errors[key], "chosen": key == best}
            for key in methods
        ]
        self.metrics["search"] = {"base_error": errors["base"], "settings": rows, "n": len(cases)}
        self.metrics["chosen"] = {"threshold": threshold, **dataclasses.asdict(guard.bias)}
        return guard

    def compare(
        self, suite: Suite, cases: Sequence[Case], methods: Mapping[str, Method], folder: epath.Path
    ) -> dict[str, runner.Evaluation]:
        """Leaves each method's predictions and scores in a folder of its name."""
        fitting = runner.fitting(self.trials.policy, cases)
        results = self.trials.run(fitting, self.probes, methods, "Testing")
        return {name: runner.record(suite, cases, results[name], folder / name) for name in methods}

    def test(self, guard: Guard, suite: Suite, cases: Sequence[Case]) -> dict[str, Scores]:
        """The scores of "base" and "guard", and how often the gate opens."""
        runs = self.compare(suite, cases, base_and(guard), self.workdir)
        single = [case for case in runner.fitting(self.trials.policy, cases) if not case.partner]
        scores = probes.conflict_score(self.probes, self.trials.hidden([case.request for case in single]))
        opened = defaultdict(list)
        for case, score in zip(single, scores, strict=True):
            opened[case.condition].append(case.unit(score > guard.threshold))
        self.metrics["gate_open"] = stats.summarise(opened)
        self.metrics |= {name: run.metrics for name, run in runs.items()}
        return {name: run.scores for name, run in runs.items()}

    def measure_attention(self, guard: Guard, examples: Sequence[tuple[Request, Call]]) -> None:
        fitting = [example for example in examples if self.trials.policy.fits(example[0])]
        if first := fitting[: self.config.attention_examples]:
            self.metrics["attention"] = attention.measure(self.trials.policy, first, guard.bias)


def open_local(config: ConfigDict) -> LocalPolicy:
    policy = common.open_policy(config)
    assert isinstance(policy, LocalPolicy)
    return policy


def base_and(guard: Guard) -> dict[str, Method]:
    return {"base": Method(), "guard": Method(guard.bias, guard.threshold)}
