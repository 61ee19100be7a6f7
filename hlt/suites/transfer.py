"""The `transfer` job: BFCL's single-turn questions, When2Call and noisy HotpotQA."""

from etils import epath
from ml_collections import ConfigDict

from hlt import common, console, errors
from hlt.report.parts import Cell, Metrics, Table, Verdict, at, command, percent
from hlt.suites import compare, hotpotqa, loop, runner, single_turn, when2call
from hlt.suites.contract import Suite

SUITES: dict[str, Suite] = {
    "bfcl": single_turn.SUITE,
    "when2call": when2call.SUITE,
    "hotpotqa": hotpotqa.SUITE,
}
# A prediction is stored with its prompt, so a run may be widened without asking again.
FREE_KEYS = ("suites", "data.limit", "bfcl", "when2call", "hotpotqa")


def run(config: ConfigDict, workdir: epath.Path) -> Metrics:
    names = config.suites or [name for name in SUITES if name == "bfcl" or config[name].file]
    if strangers := set(names) - set(SUITES):
        raise errors.unknown("suite", min(strangers), SUITES)
    if not config.suites and (left_out := [name for name in SUITES if name not in names]):
        console.log(f"Not running {' or '.join(left_out)}. Each runs when its `file` is set.")
    # Every file is checked before a model runs.
    cases = {name: read(config) for name in names if (read := SUITES[name].cases)}
    policy, path = common.lazy_policy(config, workdir), workdir / loop.PREDICTIONS_FILE
    results = {}
    for name, own in cases.items():
        responses = runner.predict(SUITES[name], policy, own, path, name)
        results[name] = runner.evaluate(SUITES[name], own, responses)
    scores = {f"{name}.{score}": units for name in results for score, units in results[name].scores.items()}
    compare.write_scores(workdir, scores)
    return {name: result.metrics for name, result in results.items()}


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    text = "These scores are away from the benchmark. Compare them with the base model's to see what training cost."
    runs = {"runs": f"BASE_TRANSFER_WORKDIR,{workdir}"}
    return Verdict(text, command("compare", f"{workdir}-compare", runs))


def headline(metrics: Metrics) -> dict[str, Cell]:
    return {
        "BFCL accuracy": percent(at(metrics, "bfcl"), "accuracy"),
        "When2Call macro F1": percent(at(metrics, "when2call"), "macro_f1"),
        "HotpotQA F1, clean": percent(at(metrics, "hotpotqa.conditions.clean"), "f1"),
    }


def tables(metrics: Metrics) -> list[Table]:
    return [table(metrics[name]) for name in SUITES if name in metrics for table in SUITES[name].tables]
