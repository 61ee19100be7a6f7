"""report.html: one file that needs no network."""

import base64
import hashlib
from importlib import resources
from typing import Any

from etils import epath

from hlt.report import browser, charts
from hlt.report import sections as jobs
from hlt.report.generic import flatten
from hlt.report.parts import Table
from hlt.runtime import files


def write_report(job: Any, workdir: epath.Path) -> epath.Path:
    """Builds the page from what the workdir holds and the report module `job`, and returns its path."""
    import jinja2

    saved, metrics = files.read_json(workdir / "config.json"), files.read_json(workdir / "metrics.json")
    drawn = [(chart, charts.draw(chart)) for chart in jobs.charts(job, metrics, workdir)]
    tables = jobs.tables(job, metrics)
    settings = dict(flatten(saved))
    can_browse = any((workdir / name).exists() for name in ("items.jsonl", "findings.jsonl"))
    script = _asset("browser.js")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    page = environment.from_string(_asset("page.html")).render(
        job=saved["job"],
        name=workdir.name,
        about={
            key: settings[key] for key in ("model.source", "data.source", "data.split") if settings.get(key)
        },
        headline=jobs.headline(job, metrics),
        charts=[(chart, _base64(svg), charts.has_rows(chart)) for chart, svg in drawn if svg],
        verdict=jobs.verdict(job, metrics, workdir),
        tables=[*tables[:1], *jobs.details(job, metrics, workdir), *tables[1:]],
        settings=Table("Settings", ["Key", "Value"], [[key, str(value)] for key, value in settings.items()]),
        browser=browser.collect(workdir) if can_browse else None,
        style=_asset("style.css"),
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )
    path = workdir / "report.html"
    with files.replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))
    return path


def _asset(name: str) -> str:
    return (resources.files("hlt.report") / "assets" / name).read_text(encoding="utf-8")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
