"""The `compare` job: finished workdirs side by side, with paired differences from the first."""

from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import console
from hlt.bench import evidence
from hlt.errors import UserError
from hlt.runtime import files
from hlt.runtime.workdir import resolve
from hlt.suites import compare, gate, ranking

# Nothing is stored but the result, so the same runs may be judged again under other margins.
FREE_KEYS = ("gate", "margin", "margins")


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    paths = [resolve(name.strip()) for name in config.runs.split(",") if name.strip()]
    folders = list(dict.fromkeys(folder for path in paths for folder in _evaluations(path)))
    if len(folders) < 2:
        raise UserError("Give two or more workdirs to compare: --config.runs=runs/base,runs/trained.")
    names = _short_names(folders)
    scores = [compare.read_scores(folder) for folder in folders]
    metrics = compare.compare(dict(zip(names, scores, strict=True)))
    if not metrics["scores"]:
        raise UserError(
            f"{', '.join(map(str, folders))} have no scored item in common. "
            "Compare runs of the same job, with the same data and seed."
        )
    if any(score["unpaired"] for score in metrics["scores"].values()):
        console.warn("The runs did not all score the same items. Only those that all have are compared.")
    metrics["folders"] = [str(folder) for folder in folders]
    metrics["lost_by_run"] = [compare.lost_share(compare.read_metrics(folder)) for folder in folders]
    metrics["ranking"] = ranking.rank(names, folders, scores)
    if config.gate:
        # A check of strict replies has the margin of its replies.
        own = {name: config.margins[name.replace("_strict", "")] for name in gate.CHECKS}
        margins = {name: margin if margin >= 0 else config.margin for name, margin in own.items()}
        metrics["gate"] = evidence.judge(folders[0], folders[-1], margins | {"findings": config.margin})
    return metrics


def _evaluations(path: epath.Path) -> list[epath.Path]:
    if not path.is_dir():
        raise UserError(f"{path}, in `runs`, is not a folder. Give the workdir of a finished evaluation.")
    config = path / "config.json"
    is_demo = config.exists() and files.read_json(config).get("job") == "demo"
    return [path / "before", path / "after"] if is_demo else [path]


def _short_names(folders: list[epath.Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    for length in range(1, max(len(folder.parts) for folder in folders)):
        names = ["/".join(folder.parts[-length:]) for folder in folders]
        if len(set(names)) == len(names) and all(names):
            return names
    return [str(folder) for folder in folders]
