"""The settings of `escape` and `guard`."""

import dataclasses

from hlt.bench.settings import BenchSettings, DataSettings
from hlt.errors import UserError
from hlt.escape.configurations import CONFIGURATIONS
from hlt.escape.guard.bias import LAYERS, RULES
from hlt.policy.protocol import Sampling
from hlt.policy.settings import ModelJob, ScoringJob
from hlt.settings import FINITE, POSITIVE, SHARE, setting


@dataclasses.dataclass(frozen=True)
class QuerySettings:
    configurations: tuple[str, ...] = setting(tuple(CONFIGURATIONS), "posed beside C1", CONFIGURATIONS)
    pairs: int = setting(40, "of queries that share a tool list and need different tools")
    min_tools: int = setting(2, "a query with fewer borrows unrelated ones from other queries", POSITIVE)
    max_tools: int = setting(0, "a query with more loses some that it does not use; 0 keeps all")
    max_characters: int = setting(0, "longer queries, counting their tools, are left out; 0 keeps all")

    def __post_init__(self) -> None:
        if 0 < self.max_tools < self.min_tools:
            raise UserError("Use an escape.max_tools that is 0, or at least escape.min_tools.")


@dataclasses.dataclass(frozen=True)
class EscapeJob(ScoringJob):
    sampling: Sampling = Sampling(max_new_tokens=128)
    data: DataSettings = DataSettings(source="bfcl")
    bench: BenchSettings = BenchSettings()
    escape: QuerySettings = QuerySettings()
    baseline: str = setting("", "an earlier `escape` workdir: adds repair, transfer damage and the verdict")


@dataclasses.dataclass(frozen=True)
class ProbeSettings:
    examples: int = setting(40, "queries or items that the probe and the router are fitted on; 0 uses all")
    l2: float = setting(10.0, "the penalty on a probe's weights, for standardised features", POSITIVE)


@dataclasses.dataclass(frozen=True)
class SearchSettings:
    """Every combination is tried."""

    examples: int = setting(20, "validation queries or items; 0 uses all")
    layers: tuple[str, ...] = setting(("upper",), "those that get the bias", LAYERS)
    strengths: tuple[float, ...] = setting((2.0,), "lambda, added to attention logits", FINITE)
    spans: tuple[str, ...] = setting(("tools",), "the rule that says which spans get the bias", RULES)
    thresholds: tuple[float, ...] = setting((0.5, 0.7, 0.9), "tau, for the probe", SHARE)

    def __post_init__(self) -> None:
        for key, values in vars(self).items():
            if values in ((), []):
                raise UserError(f"search.{key} is empty. Give one value or more, separated by commas.")


@dataclasses.dataclass(frozen=True)
class GuardJob(ModelJob):
    target: str = setting("escape", "what to guard against", ("escape", "history"))
    sampling: Sampling = Sampling(max_new_tokens=96)
    data: DataSettings = DataSettings(source="bfcl", limit=40)
    bench: BenchSettings = BenchSettings()
    escape: QuerySettings = QuerySettings(configurations=("C6", "trap", "swap"), pairs=8)
    probe: ProbeSettings = ProbeSettings()
    search: SearchSettings = SearchSettings()
    stop_after: str = setting("test", "a later run goes on from there", ("probes", "search", "test"))
