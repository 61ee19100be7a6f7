"""Configs and workdirs of version 0.1.0, whose bundled configs are recorded in released_configs.json."""

import json
from pathlib import Path

import pytest

from hlt import defaults, flags
from hlt.runtime.workdir import flatten, is_same
from tests.runs import refusal, run

RELEASED = json.loads(Path(__file__).with_name("released_configs.json").read_text())
FEW = "--config.bench.conversations=6"


@pytest.mark.parametrize("name", RELEASED)
def test_every_key_stays_and_each_new_key_or_default_has_a_row(name):
    then, now = flatten(RELEASED[name]), flatten(flags.load_config(name).to_dict())
    rows = defaults.released(now["job"])
    assert then.keys() <= now.keys()
    assert not now.keys() - then.keys() - rows.keys(), "add these keys to defaults.RELEASED"
    changed = {key: value for key, value in then.items() if not is_same(value, now[key])}
    assert not {key: value for key, value in changed.items() if not is_same(value, rows.get(key))}


def test_a_config_file_takes_the_old_behaviour_for_a_key_that_it_lacks(tmp_path, monkeypatch):
    monkeypatch.setitem(defaults.RELEASED, "bench:bench.per_conversation", 2)
    sections = json.loads(json.dumps(RELEASED["bench"]))
    del sections["bench"]["per_conversation"]
    path = tmp_path / "mine.py"
    path.write_text(
        f"from ml_collections import ConfigDict\nget_config = lambda: ConfigDict({sections}).lock()"
    )
    config = flags.parse([f"--config={path}"]).config
    assert config.bench.per_conversation == 2
    assert flatten(config.to_dict()).keys() == flatten(flags.load_config("bench").to_dict()).keys()


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_stored_run_keeps_a_default_that_has_changed(tmp_path, monkeypatch, capsys, is_stored):
    metrics = run("bench", tmp_path, FEW, "--config.bench.per_conversation=2")
    assert "per_conversation=2" in refusal(capsys, "bench", tmp_path, FEW)
    monkeypatch.setitem(defaults.RELEASED, "bench.per_conversation", 2)
    stored = json.loads((tmp_path / "config.json").read_text())
    if not is_stored:
        del stored["bench"]["per_conversation"]
        (tmp_path / "config.json").write_text(json.dumps(stored))
    assert "per_conversation=2" in refusal(
        capsys, "bench", tmp_path, FEW, "--config.bench.per_conversation=5"
    )
    assert run("bench", tmp_path, FEW) == metrics
    assert json.loads((tmp_path / "config.json").read_text())["bench"]["per_conversation"] == 2
