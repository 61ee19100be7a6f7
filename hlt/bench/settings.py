"""The settings of `bench` and `eval`, and of the items that other jobs read."""

import dataclasses

from hlt.logs.settings import LogSettings, Strictness
from hlt.policy.settings import ScoringJob
from hlt.settings import POSITIVE, SHARE, JobSettings, setting


@dataclasses.dataclass(frozen=True)
class DataSettings(LogSettings):
    source: str = setting(
        "builtin", "builtin, exam, bfcl, a log file or folder, a file of items or a workdir"
    )
    split: str = setting("test", "a split's name, or all")
    limit: int = setting(0, "the most items to use, balanced over interventions; 0 uses all")


@dataclasses.dataclass(frozen=True)
class BenchSettings(Strictness):
    conversations: int = setting(0, "the most built-in conversations to use; 0 uses all")
    per_conversation: int = setting(
        5, "the most items from one conversation, except a built-in one for training", POSITIVE
    )
    test_share: float = setting(0.0, "of a log's tasks; 0 takes what the gate needs, from 0.2 to 0.5", SHARE)
    validation_share: float = setting(0.1, "of a log's tasks; the rest are for training", SHARE)
    interventions: str = setting("", "comma-separated names; empty uses all")
    plugins: str = setting("", "comma-separated modules or .py files that define more interventions")
    corrections: str = setting("", "a file of rejected and corrected golds, as a report's browser saves it")
    workers: int = setting(
        1, "processes that build a log's items, which are the same for any number", POSITIVE
    )


@dataclasses.dataclass(frozen=True)
class BenchJob(JobSettings):
    data: DataSettings = DataSettings(split="all")
    bench: BenchSettings = BenchSettings()


@dataclasses.dataclass(frozen=True)
class EvalJob(ScoringJob):
    data: DataSettings = DataSettings()
    bench: BenchSettings = BenchSettings()
    views: str = setting(
        "original,polluted,oracle", "also `control`, and `warned` for Polluted under a warning"
    )
    warning: str = setting(
        "", "the text that `warned` adds to the system prompt; empty uses the built-in one"
    )
    warn_always: bool = setting(False, "add that text in every view")
