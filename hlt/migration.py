"""Opens a workdir that another version began, under today's settings."""

from collections.abc import Collection
from typing import Any

from etils import epath
from ml_collections import ConfigDict

import hlt
from hlt import console, settings
from hlt.errors import UserError
from hlt.runtime import workdir

# These say what is run. Were they taken from the workdir, one run's results would pass for another's.
_NEVER_KEPT = ("job", "seed", "target", "source", "endpoint", "guard", "split", "tokens", "loss")


def migrate(
    config: ConfigDict, job: settings.JobSettings, folder: epath.Path, chosen: Collection[str]
) -> dict[str, Any]:
    """Changes `config` to fit the folder, and returns the record of that for its config.json, if any.

    A key keeps its stored value since its default may have changed, unless today's is `chosen`. A new key
    has its default. A key or value that is no more is `retired`: it stays on record, and binds nothing.
    """
    earlier = workdir.read_stamp(folder, "migrated")
    version = earlier.get("version") or workdir.read_stamp(folder, "versions").get("hlt", hlt.__version__)
    if version == hlt.__version__ or (stored := workdir.binding_settings(folder)).get("job") != config.job:
        return {}
    today, kept, retired = workdir.flatten(config.to_dict()), {}, earlier.get("retired", {})
    for key, value in stored.items():
        value = tuple(value) if isinstance(value, list) else value
        if key not in today or type(value) is not type(today[key]) or not _is_allowed(job, key, value):
            retired[key] = value
        elif (
            value != today[key]
            and key.rpartition(".")[2] not in _NEVER_KEPT
            and not workdir.is_under(key, chosen)
        ):
            kept[key] = value
    if kept:
        config.update_from_flattened_dict(kept)
        values = ", ".join(f"{key}={value!r}" for key, value in kept.items())
        console.log(f"{folder} was begun by version {version}, and keeps its settings: {values}.")
    return {"version": version, "retired": retired}


def _is_allowed(job: settings.JobSettings, key: str, value: Any) -> bool:
    try:
        settings.check(job, {key: value})
    except UserError:
        return False
    return True
