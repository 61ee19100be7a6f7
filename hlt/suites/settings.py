"""The settings of `compare` and `transfer`."""

import dataclasses

from hlt.policy.protocol import Sampling
from hlt.policy.settings import ModelJob
from hlt.settings import SHARE, JobSettings, Range, setting
from hlt.suites.bfcl import SINGLE_TURN

_OWN_MARGIN = Range(-1, 1, "a share, or -1 to take `margin`")


@dataclasses.dataclass(frozen=True)
class Margins:
    clean_calls: float = setting(-1.0, "this check's own margin; -1 takes `margin`", _OWN_MARGIN)
    clean_replies: float = setting(-1.0, "likewise", _OWN_MARGIN)
    polluted_calls: float = setting(-1.0, "likewise", _OWN_MARGIN)
    polluted_replies: float = setting(-1.0, "likewise", _OWN_MARGIN)


@dataclasses.dataclass(frozen=True)
class CompareJob(JobSettings):
    runs: str = setting("", "comma-separated workdirs; the first is the baseline, and a `demo` gives two")
    gate: bool = setting(
        False, "exit with status 3 unless the last run is shown to be no worse than the first"
    )
    margin: float = setting(0.1, "the loss that the gate must rule out in each check", SHARE)
    margins: Margins = Margins()


@dataclasses.dataclass(frozen=True)
class Limit:
    limit: int = setting(0, "the most examples of each suite, balanced over its categories; 0 uses all")


@dataclasses.dataclass(frozen=True)
class BfclSettings:
    categories: tuple[str, ...] = setting(SINGLE_TURN, "or live_*")


@dataclasses.dataclass(frozen=True)
class When2CallSettings:
    file: str = setting("", "when2call_test_mcq.jsonl")


@dataclasses.dataclass(frozen=True)
class HotpotSettings:
    file: str = setting("", "hotpot_dev_distractor_v1.json")
    conditions: tuple[str, ...] = setting(
        ("clean", "distracting_4", "distracting_8", "misleading_1", "misleading_4"),
        "the number of added results, from 1 to 8, ends a name",
    )


@dataclasses.dataclass(frozen=True)
class TransferJob(ModelJob):
    sampling: Sampling = Sampling(max_new_tokens=512)
    suites: tuple[str, ...] = setting((), "empty runs BFCL and each suite whose file is set")
    data: Limit = Limit()
    bfcl: BfclSettings = BfclSettings()
    when2call: When2CallSettings = When2CallSettings()
    hotpotqa: HotpotSettings = HotpotSettings()
