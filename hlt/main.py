"""The entry point: flags, then a validated config, then one job in its workdir."""

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from hlt import flags, jobs
from hlt.errors import Terminated, UserError
from hlt.runtime import caches, hosts


def run(
    config: str, workdir: str | os.PathLike[str] = "", settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Runs a job in this process, as the command line does, and returns its metrics.

    `settings` maps config keys to values: `hlt.run("distill", "runs/opd", {"train.steps": 8})`.
    """
    options = [f"--config.{key}={value}" for key, value in (settings or {}).items()]
    command = flags.parse([f"--config={config}", f"--workdir={os.fspath(workdir)}", *options])
    assert isinstance(command, flags.Command)
    return _execute(command)[0]


def _execute(command: flags.Command) -> tuple[dict[str, Any], int]:
    """The job's metrics, and the exit status that its verdict calls for."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # it would warn that PyTorch is missing
    from hlt.report import sections, terminal

    hosts.join()
    metrics, folder = jobs.run(command.config, command.workdir, command.given)
    shown = jobs.report_of(command.config.job)
    if hosts.is_first():
        terminal.print_report(shown, metrics, folder)
    verdict, _, _ = sections.gather(shown, metrics, folder)
    return metrics, verdict.status if verdict else 0


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        command = flags.parse(sys.argv[1:] if arguments is None else arguments)
        if isinstance(command, str):
            print(command)
            return 0
        caches.share_one_heap()
        # When a write fails, each of Orbax's threads logs a traceback of the error that is raised anyway.
        logging.getLogger("absl").setLevel(logging.CRITICAL)
        return _execute(command)[1]
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except Terminated as stop:
        print(stop, file=sys.stderr)
        return 143
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
