"""report.html: one file that needs no network."""

import base64
import hashlib
from importlib import resources
from typing import Any

from etils import epath

from hlt.report import browser, charts
from hlt.report.parts import Table
from hlt.report.sections import gather
from hlt.runtime import files
from hlt.runtime.workdir import flatten


def write_report(job: Any, workdir: epath.Path) -> epath.Path:
    """Builds the page from what the workdir holds and the report module `job`, and returns its path."""
    import jinja2

    saved, metrics = files.read_json(workdir / "config.json"), files.read_json(workdir / "metrics.json")
    verdict, tables, summary = gather(job, metrics, workdir)
    details = job.details(metrics, workdir) if hasattr(job, "details") else []
    drawn = [(c, charts.draw(c)) for c in job.charts(metrics, workdir)] if hasattr(job, "charts") else []
    settings = flatten(saved)
    script = _asset("browser.js")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    page = environment.from_string(_asset("page.html")).render(
        job=saved["job"],
        name=workdir.name,
        about=[settings[key] for key in ("model.source", "data.source", "data.split") if settings.get(key)],
        verdict=verdict,
        headline=summary.rows,
        tables=[*tables[:1], *(table for table in details if table.rows), *tables[1:]],
        charts=[(chart, _base64(svg), charts.has_rows(chart)) for chart, svg in drawn if svg],
        settings=Table("Settings", ["Key", "Value"], [[key, str(value)] for key, value in settings.items()]),
        browser=browser.collect(workdir),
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
