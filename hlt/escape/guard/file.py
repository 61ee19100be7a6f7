"""A guard, and the JSON file that holds it."""

import dataclasses

import pydantic
from etils import epath

from hlt.errors import UserError
from hlt.escape.guard.bias import Bias
from hlt.escape.guard.probes import Probe
from hlt.runtime import files

FILE_NAME = "guard.json"
FORMAT, VERSION = "hlt-guard", 2  # Version 1 has no `bias.heads`.
NEVER = 1.0  # a threshold that no score is above


@pydantic.with_config(pydantic.ConfigDict(allow_inf_nan=False))
@dataclasses.dataclass(frozen=True)
class Guard:
    model: str  # The name is for people to read. Only the fingerprint is checked.
    fingerprint: str
    probes: dict[str, Probe]
    threshold: float  # the gate opens when the highest probe's score is above this
    bias: Bias


def save(guard: Guard, path: epath.Path) -> None:
    files.write_json(path, {"format": FORMAT, "version": VERSION, **dataclasses.asdict(guard)})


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
        return pydantic.TypeAdapter(Guard).validate_python(record)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UserError(f"{path} is damaged at {place}: {first['msg']}. Run its `guard` job again.") from None
