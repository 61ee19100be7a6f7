"""The `replicate` job: the paper's main table. Every step is an ordinary job in a folder of the workdir."""

import dataclasses
import functools
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import console, flags
from hlt import jobs as runner
from hlt.bench import exam
from hlt.bench.job import ITEMS, read_items
from hlt.distill import job as distill
from hlt.errors import UserError, unknown
from hlt.escape.guard import trials
from hlt.runtime import caches, hosts
from hlt.runtime.workdir import flatten
from hlt.suites import compare, stats
from hlt.suites.stats import Unit

# The jobs in the folders refuse for themselves whatever would change their own results.
FREE_KEYS = (
    *("rows", "learning_rates", "data.limit", "exam", "probe", "search", "checks", "when2call", "hotpotqa"),
    *distill.FREE_KEYS,
)
_BOTH_VIEWS = "original,polluted"
_HELD_OUT = ("unseen_functions", "regenerated")


@dataclasses.dataclass(frozen=True)
class Row:
    """How a row of the table is trained."""

    method: str
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    teacher_row: str = ""  # the row whose model teaches, in place of teacher.source
    seed_offset: int = 0
    length: int = 1  # in multiples of train.steps


_TEACHER_ONLY = {"train.gold_weight": 0.0}
_PAPERS_LOSS = _TEACHER_ONLY | {"train.loss": "reverse_kl", "train.top_k": 16, "train.cut_below": 0.0}
CONTROL = "sft_original"  # never sees pollution, so it shows what any training on these items would gain
TRAININGS = {
    **{method: Row(method) for method in ("sft", "seqkd", "offpolicy", "opd")},
    CONTROL: Row("sft", {"train.original_share": 1.0}),
    "sft_second_seed": Row("sft", seed_offset=1),
    "opd_second_seed": Row("opd", seed_offset=1),
    "opd_paper": Row("opd", _PAPERS_LOSS),
    # The gold would hide what tells one teacher from another.
    "opd_teacher_only": Row("opd", _TEACHER_ONLY),
    "opd_original_teacher": Row("opd", _TEACHER_ONLY | {"teacher.view": "original"}),
    "opd_sft_teacher": Row("opd", _TEACHER_ONLY, teacher_row="sft"),
    "opd_long": Row("opd", length=2),
    "opd_long_second_seed": Row("opd", seed_offset=1, length=2),
    "sft_long": Row("sft", length=2),
}
GUARDED = {"guard": "base", "opd_guard": "opd"}  # row -> the row whose model it guards
ROWS = ("base", "warning", *TRAININGS, *GUARDED)

Rows = Mapping[str, compare.Scores]  # `base` comes first


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    rows = _check(config)
    table = _Table(config, workdir)
    scores = {row: table.score(row) for row in rows}
    slices = {"mined": _only(scores, table.mined_ids())}
    if config.exam:
        slices |= exam_halves({row: table.score_exam(row) for row in rows if row not in GUARDED})
    checked = next((row for row in (config.checks.row, "opd_long", "opd") if row in scores), None)
    return side_by_side(scores) | {
        "teacher": stats.estimate(scores["base"]["views.oracle.bta"]).fields("value"),
        "slices": {name: side_by_side(part) for name, part in slices.items() if any(part["base"].values())},
        "training": table.trained,
        "checks": dict(table.checks(checked)) if checked else {},
    }


def side_by_side(rows: Rows) -> dict[str, Any]:
    """Every score against `base`, and Polluted BTA against `opd` and against the control."""
    metrics = {"table": compare.compare(rows)}
    for name, baseline in (("against_opd", "opd"), ("against_control", CONTROL)):
        if baseline in rows:
            metrics[name] = compare.compare({baseline: rows[baseline], **rows})["scores"].get(
                "views.polluted.bta"
            )
    return metrics


def exam_halves(rows: Rows) -> dict[str, Rows]:
    """Scores on the exam, by the `data.source` that names each part of it."""
    return {source: _only(rows, {item.id for item in exam.items(source)}) for source in exam.FILES}


def _only(rows: Rows, item_ids: Container[str]) -> Rows:
    def kept(units: Sequence[Unit]) -> list[Unit]:
        return [unit for unit in units if unit.id.rpartition("#")[0] in item_ids]

    return {row: {name: kept(units) for name, units in scores.items()} for row, scores in rows.items()}


def _check(config: ConfigDict) -> list[str]:
    for row in config.rows:
        if row not in ROWS:
            raise unknown("row", row, ROWS)
    if config.exam and config.exam not in exam.FILES:
        raise unknown("exam", config.exam, exam.FILES)
    if not config.learning_rates:
        raise UserError("learning_rates is empty. Give one rate or more, separated by commas.")
    if len(config.learning_rates) > 1 and not config.train.validation_items:
        raise UserError("Choosing among learning_rates needs validation. Raise train.validation_items.")
    if config.data.split in ("train", "all"):
        raise UserError(f"data.split is {config.data.split!r}, which holds the training items. Use test.")
    if config.model.endpoint or config.model.guard:
        raise UserError("The table needs plain local weights. Leave model.endpoint and model.guard empty.")
    return list(dict.fromkeys(("base", *config.rows)))


@dataclasses.dataclass
class _Table:
    config: ConfigDict
    workdir: epath.Path
    trained: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def _bench(self) -> tuple[dict[str, Any], epath.Path]:
        return self._job("bench", "items", {"data.split": "all", "data.limit": 0})

    @property
    def items(self) -> dict[str, Any]:
        """The settings that give every job the same items, whatever its seed."""
        _, folder = self._bench
        return {"data.source": str(folder), "data.tools": ""}

    def score(self, row: str) -> compare.Scores:
        if row in GUARDED:
            return self._score_guarded(GUARDED[row])
        views = f"{_BOTH_VIEWS},oracle" if row == "base" else _BOTH_VIEWS
        settings = self.items | self.model(row) | {"views": views, "warn_always": row == "warning"}
        return self._scores("eval", self.folder(row, "test"), settings)

    def score_exam(self, row: str) -> compare.Scores:
        data = {"data.source": self.config.exam, "data.tools": "", "data.split": "all", "data.limit": 0}
        settings = data | self.model(row) | {"views": _BOTH_VIEWS, "warn_always": row == "warning"}
        return self._scores("eval", self.folder(row, self.config.exam.replace(":", "-")), settings)

    def mined_ids(self) -> set[str]:
        _, folder = self._bench
        return {item.id for item in read_items(folder / ITEMS) if item.origin == "mined"}

    def folder(self, row: str, name: str) -> str:
        """A trained row's folders end in its best learning rate. It is trained first if need be."""
        if row not in TRAININGS:
            return f"{row}/{name}"
        if row not in self.trained:
            tried = [self._train(row, rate) for rate in self.config.learning_rates]
            self.trained[row] = max(tried, key=lambda run: run["best_score"] or 0) | {"rates": len(tried)}
        return _at_rate(row, name, self.trained[row]["learning_rate"])

    def model(self, row: str) -> dict[str, Any]:
        """The setting that names a row's model."""
        return {"model.source": str(self.workdir / self.folder(row, "train"))} if row in TRAININGS else {}

    def checks(self, checked: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """A trained row against `base`, on data that differs from the training items."""
        checks, views = self.config.checks, {"views": _BOTH_VIEWS}
        jobs = {}
        built, _ = self._bench
        held_out = [split for split in _HELD_OUT if split in built["by_split"]]  # logs have neither
        for split in held_out if checks["items"] else ():
            jobs[split] = "eval", self.items | views | {"data.split": split, "data.limit": checks["items"]}
        if checks.logs and checks.log_items:
            data = {"source": checks.logs, "tools": checks.tools, "split": "all", "limit": checks.log_items}
            jobs["logs"] = "eval", views | flatten({"data": data})
        if checks.transfer_examples:
            jobs["transfer"] = "transfer", {"data.limit": checks.transfer_examples}
        for name, (job, settings) in jobs.items():
            runs = {
                column: self._scores(job, self.folder(row, name), settings | self.model(row))
                for column, row in (("base", "base"), (checked.removesuffix("_long"), checked))
            }
            yield name, compare.compare(runs)

    def _score_guarded(self, row: str) -> compare.Scores:
        """A closed gate gives the row's own answer, which is not decoded again."""
        self.score(row)
        folder, answers = self.folder(row, "guard"), self.folder(row, "test")
        with hosts.first_goes_first():
            trials.start_from(self.workdir / answers / "predictions.jsonl", self.workdir / folder)
        _, done = self._job("guard:history", folder, self.items | self.model(row))
        return compare.read_scores(done / "guard")

    def _train(self, row: str, rate: float) -> dict[str, Any]:
        training = TRAININGS[row]
        settings = self.items | {
            "data.split": "train",
            "data.limit": 0,
            "train.learning_rate": rate,
            "train.steps": self.config.train.steps * training.length,
            "seed": self.config.seed + training.seed_offset,
            **training.settings,
        }
        if training.teacher_row:
            settings["teacher.source"] = self.model(training.teacher_row)["model.source"]
        metrics, _ = self._job(f"distill:{training.method}", _at_rate(row, "train", rate), settings)
        return {"learning_rate": rate} | {key: metrics[key] for key in ("steps", "best_step", "best_score")}

    def _scores(self, name: str, folder: str, settings: dict[str, Any]) -> compare.Scores:
        return compare.read_scores(self._job(name, folder, settings)[1])

    def _job(self, name: str, folder: str, settings: dict[str, Any]) -> tuple[dict[str, Any], epath.Path]:
        """Runs a bundled config, with the keys that it shares with ours and then the `settings`."""
        config = flags.load_config(name)
        keys = flatten(config.to_dict()).keys() - {"job"}
        shared = {key: value for key, value in flatten(self.config.to_dict()).items() if key in keys}
        config.update_from_flattened_dict(shared | settings)
        console.log(f"Running {name} in {folder}.")
        caches.return_freed_memory()  # the last job's weights go before the next one's are loaded
        result = runner.run(config, str(self.workdir / folder))
        hosts.gather([])  # the first host has written the results before any host reads them
        return result


def _at_rate(row: str, name: str, rate: float) -> str:
    return f"{row}/{name}-{rate:g}"
