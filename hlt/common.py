"""From config sections to the objects that jobs wire together."""

import dataclasses
from typing import Any, TypeVar

from etils import epath
from ml_collections import ConfigDict

from hlt.errors import UserError
from hlt.policy import keys
from hlt.policy.endpoint import EndpointPolicy
from hlt.policy.protocol import Policy, Sampling
from hlt.policy.settings import ModelSettings
from hlt.runtime import caches
from hlt.suites import loop

T = TypeVar("T")


def options(cls: type[T], section: ConfigDict, **others: Any) -> T:
    """The dataclass `cls`, filled from `others` and from the keys of `section` that it has fields for."""
    names = {field.name for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    return cls(**{key: value for key, value in section.to_dict().items() if key in names} | others)


def without_keys(config: ConfigDict) -> dict[str, Any]:
    """The config as it may be written down. A key in `model.api_key_env` is refused, and one in a URL hidden."""
    stored = config.to_dict()
    if "endpoint" in (model := stored.get("model", {})):
        keys.check(model["endpoint"], model["api_key_env"])
        model["endpoint"] = keys.redact(model["endpoint"], model["endpoint"])
    return stored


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
    model, sampling = config.model, options(Sampling, config.sampling)
    if model.endpoint:
        if model.guard:
            raise UserError("model.guard works inside the local sampler. Unset it or model.endpoint.")
        return EndpointPolicy(options(ModelSettings, model), sampling, relays=config.job == "serve")

    from hlt.api import load

    names = ("guard", "dtype", "attention", "thinking", "batch_size", "max_prompt_tokens")
    return load(
        model.source, sampling=sampling, mesh=open_mesh(config), **{name: model[name] for name in names}
    )
