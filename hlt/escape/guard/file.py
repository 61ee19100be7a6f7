"""A guard, and the JSON file that holds it."""

import dataclasses
from typing import Any

import numpy as np
from etils import epath

from hlt.errors import UserError
from hlt.escape.guard.bias import Bias
from hlt.escape.guard.probes import Probe
from hlt.runtime import files

FILE_NAME = "guard.json"
FORMAT, VERSION = "hlt-guard", 2  # Version 1 has no `bias.heads`.
NEVER = 1.0  # a threshold that no score is above


@dataclasses.dataclass(frozen=True)
class Guard:
    model: str  # The name is for people to read. Only the fingerprint is checked.
    fingerprint: str
    probes: dict[str, Probe]
    threshold: float  # the gate opens when the highest probe's score is above this
    bias: Bias


def save(guard: Guard, path: epath.Path) -> None:
    probes = {name: vars(probe) | {"weights": probe.weights.tolist()} for name, probe in guard.probes.items()}
    fields = vars(guard) | {"bias": vars(guard.bias), "probes": probes}
    files.write_json(path, {"format": FORMAT, "version": VERSION, **fields})


def load(source: str | epath.Path) -> Guard:
    """Reads a guard file, or the one in a `guard` job's workdir."""
    path = epath.Path(source)
    path = path / FILE_NAME if path.is_dir() else path
    if not path.exists():
        raise UserError(f"There is no guard at {path}. Fit one with --config=guard, and give its workdir.")
    record = files.read_json(path)
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise UserError(f"{path} is not a guard file. Give the {FILE_NAME} that the `guard` job wrote.")
    if record.get("version") not in (1, VERSION):
        raise UserError(
            f"{path} has guard format {record.get('version')}, and this hlt reads up to format {VERSION}. "
            "Use the hlt that wrote it, or fit the guard again."
        )
    try:
        return _from_record(record)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path} is damaged ({error!r}). Run its `guard` job again to rewrite it.") from None


def _from_record(record: dict[str, Any]) -> Guard:
    probes = {
        name: Probe(int(probe["layer"]), np.array(probe["weights"], np.float32), float(probe["offset"]))
        for name, probe in record["probes"].items()
    }
    lists = {key: tuple(value) for key, value in record["bias"].items() if key != "strength"}
    lists["heads"] = tuple((int(layer), int(head)) for layer, head in lists.get("heads", ()))
    bias = Bias(float(record["bias"]["strength"]), **lists)
    threshold = float(record["threshold"])
    numbers = np.concatenate([[threshold, bias.strength], *([p.offset, *p.weights] for p in probes.values())])
    if not probes or not np.isfinite(numbers).all():
        raise ValueError("it needs a probe, and finite numbers")
    return Guard(record["model"], record["fingerprint"], probes, threshold, bias)
