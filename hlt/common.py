"""From config sections to the objects that jobs wire together."""

import dataclasses
from typing import Any, TypeVar

from etils import epath
from ml_collections import ConfigDict

from hlt.errors import UserError
from hlt.policy.protocol import Policy, Sampling
from hlt.runtime import caches
from hlt.suites import loop

T = TypeVar("T")


def options(cls: type[T], section: ConfigDict, **others: Any) -> T:
    """The dataclass `cls`, filled from `others` and from the keys of `section` that it has fields for."""
    names = {field.name for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    return cls(**{key: value for key, value in section.to_dict().items() if key in names} | others)


def check_endpoints(section: ConfigDict) -> None:
    """Refuses a key that was put in a URL or in `api_key_env`, before the config is written anywhere."""
    if section.get("endpoint"):
        from hlt.policy.endpoint import Endpoint

        options(Endpoint, section)
    for inner in section.values():
        if isinstance(inner, ConfigDict):
            check_endpoints(inner)


def open_mesh(config: ConfigDict) -> Any:
    from hlt.runtime.mesh import make_mesh, platform

    mesh = make_mesh(**config.mesh)
    caches.cache_compilations()
    if platform(mesh) == "cpu":
        caches.keep_freed_memory()
    return mesh


def lazy_policy(config: ConfigDict, workdir: epath.Path) -> Policy | None:
    """`open_policy`, for weights on first use. None where only the stored predictions are to be scored."""
    if not config.get("rescore"):
        return open_policy(config) if config.model.endpoint else loop.LazyPolicy(lambda: open_policy(config))
    if not (workdir / loop.PREDICTIONS_FILE).exists():
        raise UserError(f"{workdir} holds no predictions to rescore. Run without --config.rescore first.")
    return None


def open_policy(config: ConfigDict) -> Policy:
    """The model that `config.model` names: at an endpoint, or local with or without a guard."""
    model, sampling = config.model, options(Sampling, config.get("sampling", ConfigDict()))
    if model.endpoint:
        if model.guard:
            raise UserError("model.guard works inside the local sampler. Unset it or model.endpoint.")
        from hlt.policy.endpoint import Endpoint, EndpointPolicy

        return EndpointPolicy(options(Endpoint, model), sampling)

    from hlt.api import load

    keys = ("guard", "dtype", "attention", "thinking", "batch_size", "max_prompt_tokens")
    return load(model.source, sampling=sampling, mesh=open_mesh(config), **{key: model[key] for key in keys})
