"""The results of `transfer`."""

from etils import epath

from hlt.report import parts
from hlt.report.parts import Cell, Metrics, Table, Verdict, at, percent
from hlt.suites.transfer_job import SUITES


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    text = (
        "These scores are away from the pollution benchmark. "
        "Compare them with the base model's to see what training cost."
    )
    return Verdict(
        text, parts.command("compare", f"{workdir}-compare", {"runs": f"BASE_TRANSFER_WORKDIR,{workdir}"})
    )


def headline(metrics: Metrics) -> dict[str, Cell]:
    return {
        "BFCL accuracy": percent(at(metrics, "bfcl"), "accuracy"),
        "When2Call macro F1": percent(at(metrics, "when2call"), "macro_f1"),
        "HotpotQA F1, clean": percent(at(metrics, "hotpotqa.conditions.clean"), "f1"),
    }


def tables(metrics: Metrics) -> list[Table]:
    return [table(metrics[name]) for name in SUITES if name in metrics for table in SUITES[name].tables]
