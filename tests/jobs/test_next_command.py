"""The command that a report suggests works on the same items as the run did."""

import shlex
from pathlib import Path

from hlt import flags
from hlt.runtime.workdir import flatten
from tests.runs import as_flags, run, write_items


def suggested(capsys):
    line = capsys.readouterr().out.rpartition("Next: hlt ")[2]
    return flatten(flags.parse(shlex.split(line)).config.to_dict())


def test_the_audit_hands_on_how_it_read_the_log(tmp_path, capsys):
    log = Path(__file__).parents[1] / "logs/layouts/clean.jsonl"
    keys = {"data.source": str(log), "data.failure_patterns": "went wrong", "bench.strict": True, "seed": 3}
    run("audit", tmp_path, *as_flags(keys))
    assert keys.items() <= suggested(capsys).items()


def test_eval_hands_on_what_shapes_the_items_but_not_its_split(tmp_path, capsys, tiny_model):
    keys = {"data.source": str(write_items(tmp_path)), "data.read_only_tools": "get_*", "seed": 3}
    own = {"model.source": tiny_model, "sampling.max_new_tokens": 8, "data.split": "validation"}
    run("eval", tmp_path / "run", *as_flags(keys | own))
    assert (keys | {"data.split": "train"}).items() <= suggested(capsys).items()
