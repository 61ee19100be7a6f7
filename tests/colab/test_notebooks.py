"""The notebooks run from top to bottom in a real kernel, with a tiny model in their parameter cell."""

import json

import nbformat
from nbclient import NotebookClient

from hlt.escape.guard import file
from tests.runs import ROOT


def outputs(name, folder, settings, monkeypatch, more=""):
    notebook = nbformat.read(ROOT / "colab" / f"{name}.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "commit notebooks without outputs"
    [cell] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    others = {key: value for key, value in settings.items() if key != "model.source"}
    cell.source += f"\nMODEL = {settings['model.source']!r}\nSETTINGS = {others!r}\n{more}"
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    found = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = "".join(output.get("text", "") for output in found)
    return text, [output.data for output in found if "data" in output]


def settings_of(flags):
    return dict(flag.removeprefix("--config.").split("=") for flag in flags)


def test_the_hijack_notebook_shows_an_item_before_and_after_training(tmp_path, train_flags, monkeypatch):
    one_item = 'SEARCHED["data.limit"] = 1'
    text, shown = outputs("hijack", tmp_path, settings_of(train_flags), monkeypatch, one_item)
    assert "planted user" in text and text.count("Polluted:") == 2
    assert (tmp_path / "runs/demo/hf/config.json").exists()
    assert "Before and after training" in shown[-1]["text/html"]


def test_the_guard_notebook_chooses_among_every_guard_and_draws_attention(tmp_path, tiny_model, monkeypatch):
    source = {"data.source": "builtin", "bench.conversations": 40, "escape.max_tools": 2, "escape.pairs": 1}
    sizes = {"probe.examples": 6, "search.examples": 1, "search.thresholds": (0.5,), "data.limit": 1}
    settings = {"model.source": str(tiny_model), "sampling.max_new_tokens": 8} | source | sizes
    text, shown = outputs("guard", tmp_path, settings, monkeypatch)
    assert "Guarded:" in text and any("image/png" in data for data in shown)
    metrics = json.loads((tmp_path / "runs/guard/metrics.json").read_text())
    rows = [name.partition(":")[0] for name in metrics["validation"]["methods"]]
    assert rows == ["base", "forced_name", "schemas_only", "routed_bias", "uniform_bias"]
    assert metrics["test"]["configurations"] == ["C1", "C6", "trap", "swap"]
    routing = file.load(str(tmp_path / "runs/guard")).routing  # All rows tie, and so the simplest wins.
    assert routing.bias is None and list(routing.router.odds) == metrics["router"]["odds"]
