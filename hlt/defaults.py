"""Configs and their sections at their default values. Config files start from these."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from hlt import jobs
from hlt.bench.settings import BenchSettings, DataSettings, LogSettings
from hlt.distill.settings import METHODS, Recipe, TeacherSettings
from hlt.errors import unknown
from hlt.escape.settings import ProbeSettings, SearchSettings
from hlt.policy.protocol import Sampling
from hlt.policy.settings import MeshSettings, ModelSettings


def job(name: str, **sections: Any) -> ConfigDict:
    """The config of the job `name`, with the keys in `sections` changed or added."""
    config = ConfigDict({"job": name, **dataclasses.asdict(jobs.settings_of(name))})
    config.update(ConfigDict(sections))
    return config


def model() -> dict[str, Any]:
    return dataclasses.asdict(ModelSettings())


def mesh() -> dict[str, Any]:
    return dataclasses.asdict(MeshSettings())


def sampling(max_new_tokens: int = 256) -> dict[str, Any]:
    return dataclasses.asdict(Sampling(max_new_tokens))


def logs(source: str) -> dict[str, Any]:
    return dataclasses.asdict(LogSettings(source=source))


def data(split: str) -> dict[str, Any]:
    return dataclasses.asdict(DataSettings(split=split))


def bench() -> dict[str, Any]:
    return dataclasses.asdict(BenchSettings())


def teacher() -> dict[str, Any]:
    return dataclasses.asdict(TeacherSettings())


def train(method: str) -> dict[str, Any]:
    if method not in METHODS:
        raise unknown("training method", method, METHODS)
    return dataclasses.asdict(Recipe()) | METHODS[method]


def probe(target: str) -> dict[str, Any]:
    return dataclasses.asdict(ProbeSettings()) | ({"examples": 88} if target == "history" else {})


def search(target: str) -> dict[str, Any]:
    history = {
        "examples": 44,
        "spans": ("tools_request",),
        "layers": ("near", "upper"),
        "strengths": (2.0, 1.0),
    }
    return dataclasses.asdict(SearchSettings()) | (history if target == "history" else {})
