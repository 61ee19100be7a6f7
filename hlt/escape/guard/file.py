"""A guard, and the JSON file that holds it."""

import dataclasses

import pydantic
from etils import epath

from hlt.errors import UserError
from hlt.escape.guard.bias import Bias
from hlt.escape.guard.probes import Probe
from hlt.escape.guard.router import Routing
from hlt.model.architecture import Architecture
from hlt.runtime import files, hosts

FILE_NAME = "guard.json"
FORMAT = "hlt-guard"
NEVER = 1.0  # a threshold that no score is above


@pydantic.with_config(pydantic.ConfigDict(allow_inf_nan=False))
@dataclasses.dataclass(frozen=True)
class Guard:
    """The paper's: probes open the gate of a bias."""

    model: str  # The name is for people to read. Only the fingerprint is checked.
    fingerprint: str
    probes: dict[str, Probe]
    threshold: float  # the gate opens when the highest probe's score is above this
    bias: Bias

    def fits(self, arch: Architecture) -> bool:
        probes = [0 <= p.layer < arch.layers and len(p.weights) == arch.width for p in self.probes.values()]
        return bool(probes) and all(probes) and self.bias.fits(arch)


@pydantic.with_config(pydantic.ConfigDict(allow_inf_nan=False))
@dataclasses.dataclass(frozen=True)
class RoutedGuard:
    model: str
    fingerprint: str
    routing: Routing

    def fits(self, arch: Architecture) -> bool:
        return all(part.fits(arch) for part in (self.routing.router, self.routing.bias) if part)


_VERSIONS = {1: Guard, 2: Guard, 3: RoutedGuard}  # Version 1 has no `bias.heads`.


def save(guard: Guard | RoutedGuard, path: epath.Path) -> None:
    """Of several hosts, only the first writes."""
    version = 3 if isinstance(guard, RoutedGuard) else 2
    if hosts.is_first():
        files.write_json(path, {"format": FORMAT, "version": version, **dataclasses.asdict(guard)})


def load(source: str | epath.Path) -> Guard | RoutedGuard:
    """Reads a guard file, or the one in a `guard` job's workdir."""
    path = epath.Path(source)
    path = path / FILE_NAME if path.is_dir() else path
    if not path.exists():
        raise UserError(f"There is no guard at {path}. Fit one with --config=guard, and give its workdir.")
    record = files.read_json(path)
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise UserError(f"{path} is not a guard file. Give the {FILE_NAME} that the `guard` job wrote.")
    if record.get("version") not in list(_VERSIONS):
        raise UserError(
            f"{path} has guard format {record.get('version')}, and this hlt reads up to format {max(_VERSIONS)}. "
            "Use the hlt that wrote it, or fit the guard again."
        )
    try:
        return pydantic.TypeAdapter(_VERSIONS[record["version"]]).validate_python(record)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UserError(f"{path} is damaged at {place}: {first['msg']}. Run its `guard` job again.") from None
