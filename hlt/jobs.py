"""Runs one job in its workdir, and leaves its metrics and report there."""

import importlib
from collections.abc import Collection
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common, console, defaults, ranges
from hlt.errors import unknown
from hlt.runtime import caches, files, hosts, workdir
from hlt.suites import runner as suites

# The modules that run each job, and that lay out its results.
JOBS = {
    "audit": ("logs.audit.job", "logs.audit.report"),
    "bench": ("bench.job", "bench.report"),
    "eval": ("bench.eval_job", "bench.eval_report"),
    "distill": ("distill.job", "distill.report"),
    "demo": ("distill.demo_job", "distill.demo_report"),
    "replicate": ("distill.replicate_job", "distill.replicate_report"),
    "plan": ("distill.plan_job", "distill.plan_report"),
    "escape": ("escape.job", "escape.report"),
    "guard": ("escape.guard.job", "escape.guard.report"),
    "traces": ("reasoning.job", "reasoning.report"),
    "compare": ("suites.compare_job", "suites.compare_report"),
    "transfer": ("suites.transfer_job", "suites.transfer_report"),
    "export": ("export.job", "export.report"),
    "export_peft": ("export.peft", "report.generic"),
    "export_data": ("export.data", "report.generic"),
}
ANY_SUITE = ("suites.job", "report.generic")
# Keys that change how fast a job runs, or where, but not what its results mean.
_FREE_KEYS = (
    "mesh",
    "bench.workers",
    *(
        f"model.{key}"
        for key in ("attention", "batch_size", "api_key_env", "concurrency", "retries", "timeout")
    ),
)


def run(config: ConfigDict, location: str, chosen: Collection[str] = ()) -> tuple[dict[str, Any], epath.Path]:
    """The job's metrics, and its workdir. The keys in `chosen` were set by the user."""
    ranges.check_ranges(workdir.flatten(config.to_dict()))
    common.check_endpoints(config)
    if config.job not in JOBS and not suites.find(config.job):
        raise unknown("job", config.job, JOBS)
    job = importlib.import_module(f"hlt.{JOBS.get(config.job, ANY_SUITE)[0]}")
    from hlt import inputs, report

    folder = workdir.resolve(location)
    _keep_former_defaults(config, folder, chosen)
    found = inputs.fingerprint_inputs(workdir.flatten(config.to_dict()), folder)
    free_keys = (*_FREE_KEYS, *getattr(job, "FREE_KEYS", ()))
    with workdir.opened(location, config.to_dict(), free_keys, defaults.released(config.job), found):
        if (
            not hosts.is_alone()
        ):  # Only the first host writes compiled programs, so the others must read its folder.
            caches.cache_compilations(str(folder / workdir.COMPILED))
        inputs.check_items(config.get("data", {}).get("source", ""), folder)
        metrics = job.run(config, folder)
        if hosts.is_first():
            files.write_json(folder / "metrics.json", metrics)
            report.write_report(folder)
    return metrics, folder


def _keep_former_defaults(config: ConfigDict, folder: epath.Path, chosen: Collection[str]) -> None:
    """A run that began under other defaults goes on under them. Any other difference is refused later."""
    released = defaults.released(config.job)
    stored, current = workdir.binding_settings(folder, released), workdir.flatten(config.to_dict())
    kept = {
        key: value
        for key, value in released.items()
        if key in stored and key not in chosen and current.get(key, value) != value
        if workdir.is_same(stored[key], value)
    }
    if kept:
        config.update_from_flattened_dict(kept)
        values = ", ".join(f"{key}={value!r}" for key, value in kept.items())
        console.log(f"{folder} was begun under earlier defaults, and keeps them: {values}.")
