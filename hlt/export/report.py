"""The results of `export`."""

from etils import epath

from hlt.report.parts import Metrics, Table, Verdict, command, label


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    text = (
        f"The model is in {metrics['path']}. A server's template, parser or quantisation can change what it does, "
        "so serve it and score it there before you ship."
    )
    served = {"model.endpoint": "SERVER_URL", "model.source": "SERVED_NAME"}
    return Verdict(text, command("eval", f"{workdir}-served", served))


def tables(metrics: Metrics) -> list[Table]:
    return [Table("Exported model", ["Name", "Value"], [[label(name), metrics[name]] for name in metrics])]
