"""The exam: model-written items in domains of their own, by writers who never saw the corpus.

It is never trained on. The part `choices` may guide choices, and `test` is the test.
"""

from pathlib import Path

from etils import epath

from hlt.bench import domains
from hlt.bench.items import Item
from hlt.errors import unknown
from hlt.runtime import files

# By `data.source`: files of items, and folders of domain files.
FILES = {
    "exam": ("a.jsonl", "b.jsonl", "choices", "test"),
    "exam:choices": ("a.jsonl", "choices"),
    "exam:test": ("b.jsonl", "test"),
    "exam:a": ("a.jsonl",),
    "exam:b": ("b.jsonl",),
}


def items(source: str) -> list[Item]:
    if source not in FILES:
        raise unknown("exam", source, FILES)
    found: list[Item] = []
    for path in (Path(__file__).with_name(name) for name in FILES[source]):
        if path.is_dir():
            found += (item for file in sorted(path.glob("*.toml")) for item in domains.read(file, "test"))
        else:
            found += map(Item.from_record, files.read_records(epath.Path(path)))
    return found
