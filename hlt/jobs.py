"""Runs one job in its workdir, and leaves its metrics and report there."""

import dataclasses
import importlib
import pkgutil
import types
from collections.abc import Collection
from typing import Any, NamedTuple

from etils import epath
from ml_collections import ConfigDict

from hlt import common, migration, settings
from hlt.errors import unknown
from hlt.runtime import caches, files, hosts, workdir
from hlt.suites import runner as suites


class Job(NamedTuple):
    """Where in `hlt` a job's parts are. Each is imported only when it is needed."""

    settings: str  # a dataclass
    run: str  # a module
    report: str  # a module, which for a short job is the same one


JOBS = {
    "audit": Job("logs.audit.settings:AuditJob", "logs.audit.job", "logs.audit.report"),
    "bench": Job("bench.settings:BenchJob", "bench.job", "bench.report"),
    "eval": Job("bench.settings:EvalJob", "bench.eval_job", "bench.eval_report"),
    "distill": Job("distill.settings:DistillJob", "distill.job", "distill.report"),
    "demo": Job("distill.settings:DemoJob", "distill.demo_job", "distill.demo_report"),
    "replicate": Job("distill.settings:ReplicateJob", "distill.replicate_job", "distill.replicate_report"),
    "plan": Job("distill.settings:PlanJob", "distill.plan", "distill.plan"),
    "escape": Job("escape.settings:EscapeJob", "escape.job", "escape.report"),
    "guard": Job("escape.settings:GuardJob", "escape.guard.job", "escape.guard.report"),
    "traces": Job("reasoning.settings:TracesJob", "reasoning.job", "reasoning.report"),
    "compare": Job("suites.settings:CompareJob", "suites.compare_job", "suites.compare_report"),
    "transfer": Job("suites.settings:TransferJob", "suites.transfer", "suites.transfer"),
    "serve": Job("serve.settings:ServeJob", "serve.job", "report.generic"),
    "export": Job("export.settings:ExportJob", "export.job", "export.job"),
    "export_peft": Job("export.settings:ExportJob", "export.peft", "report.generic"),
    "export_data": Job("export.settings:ExportDataJob", "export.data", "report.generic"),
}
ANY_SUITE = Job("policy.settings:ScoringJob", "suites.job", "report.generic")
# Keys that change how fast a job runs, or where, but not what its results mean.
_FREE_KEYS = (
    "mesh",
    "bench.workers",
    *(
        f"model.{key}"
        for key in ("attention", "batch_size", "api_key_env", "concurrency", "retries", "timeout")
    ),
)


def settings_of(name: str) -> settings.JobSettings:
    """A job's settings at their defaults."""
    return pkgutil.resolve_name(f"hlt.{JOBS.get(name, ANY_SUITE).settings}")()


def report_of(name: str) -> Any:
    """What `hlt.report` draws a job's results from: its report module, or its suite's tables."""
    if name not in JOBS and (suite := suites.find(name)) and suite.tables:
        return types.SimpleNamespace(tables=lambda metrics: [table(metrics) for table in suite.tables])
    return importlib.import_module(f"hlt.{JOBS.get(name, ANY_SUITE).report}")


def run(config: ConfigDict, location: str, given: Collection[str] = ()) -> tuple[dict[str, Any], epath.Path]:
    """The job's metrics, and its workdir. `given` are the keys that flags set."""
    if config.job not in JOBS and not suites.find(config.job):
        raise unknown("job", config.job, JOBS)
    declared, folder = settings_of(config.job), workdir.resolve(location)
    settings.check(declared, workdir.flatten(config.to_dict()))
    job = importlib.import_module(f"hlt.{JOBS.get(config.job, ANY_SUITE).run}")
    from hlt import inputs
    from hlt.report.page import write_report

    free_keys = [*_FREE_KEYS, *getattr(job, "FREE_KEYS", ())]
    migrated = migration.migrate(config, declared, folder, {*given, *_changed(config), *free_keys})
    free_keys += migrated.get("retired", ())
    stored = common.without_keys(config)
    found = inputs.fingerprint_inputs(workdir.flatten(config.to_dict()), folder)
    with workdir.opened(folder, stored, free_keys, found, changed=_changed(config), migrated=migrated):
        # Only the first host writes compiled programs, so the others must read its folder.
        if not hosts.is_alone():
            caches.cache_compilations(str(folder / workdir.COMPILED))
        inputs.check_items(config.get("data", {}).get("source", ""), folder)
        metrics = job.run(config, folder)
        if hosts.is_first():
            files.write_json(folder / "metrics.json", metrics)
            write_report(report_of(config.job), folder)
    return metrics, folder


def _changed(config: ConfigDict) -> list[str]:
    """The keys that are not at the job's defaults."""
    defaults = workdir.flatten(dataclasses.asdict(settings_of(config.job)))
    return [key for key, value in workdir.flatten(config.to_dict()).items() if defaults.get(key) != value]
