"""The results of `plan`."""

from etils import epath

from hlt.report.parts import Cell, Metrics, Table, Verdict, cell


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    if metrics["fits"]:
        return Verdict(f"By the compiler's count, a training step fits on {metrics['topology']}.")
    advice = "Raise train.accumulate, set train.remat, or choose a larger slice."
    return Verdict(f"A training step does not fit on {metrics['topology']}. {advice}")


def headline(metrics: Metrics) -> dict[str, Cell]:
    return {
        "Slice": Cell(metrics["topology"], f"{metrics['chips']} chips"),
        "Peak per chip": Cell(f"{metrics['peak_gib']:.1f} GiB", f"of {metrics['capacity_gib']:.1f}"),
        "Fits": cell(metrics["fits"]),
    }


def tables(metrics: Metrics) -> list[Table]:
    programs = [[name, f"{gib:.2f}"] for name, gib in metrics["programs"].items()]
    return [
        Table(
            "Memory per chip", ["Program", "GiB"], programs, "As the compiler reports it; nothing was run."
        ),
    ]
