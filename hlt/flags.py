"""From the command line to a config."""

import ast
import dataclasses
import inspect
import re
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict

from hlt import defaults, jobs
from hlt.errors import UserError, unknown
from hlt.runtime.workdir import flatten
from hlt.settings import by_key

_PACKAGE = Path(__file__).parent
# A wheel holds the configs inside the package; a checkout holds them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

_OPTION = re.compile(r"--?(?:no)?([a-z][^=]*)")
_DEFINE = {bool: flags.DEFINE_boolean, int: flags.DEFINE_integer, float: flags.DEFINE_float}
_GONE = "CHANGELOG.md says what became of each key that is gone."
_USAGE = """\
Usage: hlt --config=NAME[:VARIANT] [--workdir=DIR] [--config.KEY=VALUE ...]

  --config    a bundled config, or the path of a config file
  --workdir   where results go (default runs/NAME); the same command again resumes
  --help      this text; with --config, that config's keys and values

Bundled configs:"""


@dataclasses.dataclass(frozen=True)
class Command:
    config: ConfigDict
    workdir: str
    given: tuple[str, ...]  # the keys that flags set


def parse(arguments: Sequence[str]) -> Command | str:
    """The command to run, or the help text that was asked for."""
    known = flags.FlagValues()
    flags.DEFINE_string("config", "", "", flag_values=known)
    flags.DEFINE_string("workdir", "", "", flag_values=known)
    flags.DEFINE_boolean("help", not arguments, "", flag_values=known, short_name="h")
    overrides = _read(known, arguments)
    if not known.config:
        if known.help:
            return _usage()
        raise UserError("Give a config, such as --config=demo. --help lists them.")

    config = load_config(known.config)
    given = _read_overrides(config.lock(), overrides)
    config.update_from_flattened_dict(given)
    if known.help:
        return _help(config)
    name = Path(known.config).name.replace(".py", "").replace(":", "-")
    return Command(config, known.workdir or f"runs/{name}", tuple(given))


def load_config(spec: str) -> ConfigDict:
    """`spec` is a bundled name or a file's path, and may end in `:variant`."""
    name, _, variant = (spec, "", "") if spec.endswith(".py") or ":" not in spec else spec.rpartition(":")
    path = _bundled().get(name, Path(name))
    if not path.is_file():
        raise unknown("config", name, _bundled())
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        if variant and not inspect.signature(get_config).parameters:
            raise UserError(f"The config {name} has no variants. Leave out ':{variant}'.")
        config = get_config(variant) if variant else get_config()
        config = defaults.job(config.job, **config.to_dict())  # A key that the file lacks takes its default.
    except UserError:
        raise
    except Exception as error:  # a config file is the user's own code
        raise UserError(
            f"{path} must define get_config(), returning a config with a job: {error!r}"
        ) from None
    _check_keys(config, path)
    return config


def _bundled() -> dict[str, Path]:
    return {path.stem: path for path in sorted(CONFIGS.glob("*.py"))}


def _help(config: ConfigDict) -> str:
    helps = {key: field.metadata["help"] for key, field in by_key(jobs.settings_of(config.job))}
    flags = {key: f"--config.{key}={value!r}" for key, value in _settings(config).items()}
    return "\n".join(f"{flag:<44} {helps.get(key, '')}".rstrip() for key, flag in flags.items())


def _settings(config: ConfigDict) -> dict[str, Any]:
    return {key: value for key, value in flatten(config.to_dict()).items() if key != "job"}


def _check_keys(config: ConfigDict, path: Path) -> None:
    """A key that nothing reads would be ignored in silence. A suite of the user's may add keys of its own."""
    declared = dict(by_key(jobs.settings_of(config.job)))
    sections = {key.partition(".")[0] for key in declared}
    for key in _settings(config):
        top = key.partition(".")[0]
        if key not in declared and top not in declared and (config.job in jobs.JOBS or top in sections):
            raise UserError(f"{path}: {unknown('key', key, declared)} {_GONE}")


def _read_overrides(config: ConfigDict, arguments: list[str]) -> dict[str, Any]:
    """The values that `--config.KEY=VALUE` flags give, by key."""
    settings, known = _settings(config), flags.FlagValues()
    options = [*(f"--config.{key}" for key in settings), "--config", "--workdir", "--help"]
    for named in filter(None, map(_OPTION.match, arguments)):
        if f"--{named[1]}" not in options:
            raise UserError(f"{unknown('option', named[0], options)} {_GONE}")
    for key, default in settings.items():
        define: Any = _DEFINE.get(type(default), flags.DEFINE_string)
        define(f"config.{key}", None, "", flag_values=known)
    if stray := _read(known, arguments):
        raise UserError(f"Unexpected argument {stray[0]!r}. Write options as --config.KEY=VALUE.")
    given = {key: known[f"config.{key}"].value for key in settings}
    return {key: _as_declared(key, value, settings[key]) for key, value in given.items() if value is not None}


def _as_declared(key: str, value: Any, default: Any) -> Any:
    """Reads a tuple from `a,b` or `("a", "b")`, as numbers if the default holds numbers."""
    if not isinstance(default, tuple | list):
        return value
    kind = type(default[0]) if default else str
    try:
        return tuple(kind(part) for text in value.strip("()[] ").split(",") if (part := text.strip("'\" ")))
    except ValueError as error:
        raise UserError(f"Bad flag --config.{key}={value}: {error}.") from None


def _read(known: flags.FlagValues, arguments: Sequence[str]) -> list[str]:
    """Parses the flags that `known` defines, and returns the other arguments."""
    try:
        return known(["hlt", *arguments], known_only=True)[1:]
    except flags.Error as error:
        raise UserError(f"Bad {error}".rstrip(".") + ".") from None


def _usage() -> str:
    summaries = {
        name: ast.get_docstring(ast.parse(path.read_bytes())) or "" for name, path in _bundled().items()
    }
    return "\n".join([_USAGE, *(f"  {name:<11} {text.splitlines()[0]}" for name, text in summaries.items())])
