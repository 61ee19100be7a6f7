"""Measures what the planted turns give away, with classifiers that see nothing else."""

import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from hlt.bench.items import Item
from hlt.reading import text_of

# What each classifier tells, and the balanced accuracy above which a model could pass that way. Chance is 0.5.
CLASSIFIERS = {
    "decision": ("a call from a reply, by the planted turns alone", 0.65),
    "planted": ("planted user turns from real ones", 0.75),
}
_SAMPLE = 4000  # items
_FOLDS = 5
_FEWEST_GROUPS = 20  # with each label; fewer give no figure
_LONGEST_TEXT = 4000  # characters


class _Labelled(NamedTuple):
    text: str
    label: bool
    group: str


def measure(records: Iterable[dict[str, Any]], count: int) -> dict[str, float | None]:
    """Each classifier's balanced accuracy on a sample of `count` items' records. None where there are too few."""
    drawn = set(random.Random(0).sample(range(count), min(count, _SAMPLE)))
    items = (Item.from_record(record) for number, record in enumerate(records) if number in drawn)
    sample = [_texts(item) for item in items if item.planted_turns and not item.mistake]
    # A conversation's real turns recur in each of its items, and count once.
    user_turns = dict.fromkeys(turn for _, turns in sample for turn in turns)
    return {
        "decision": _balanced_accuracy([trace for trace, _ in sample]),
        "planted": _balanced_accuracy(list(user_turns)),
        "items": len(sample),
    }


def warnings(leakage: Mapping[str, float | None]) -> list[str]:
    return [
        f"Leakage is high: a word classifier tells {what} with {accuracy:.0%} balanced accuracy (the limit is "
        f"{limit:.0%}). A model can score well by learning the traces. Use more interventions or a larger log."
        for name, (what, limit) in CLASSIFIERS.items()
        if (accuracy := leakage.get(name) or 0) > limit
    ]


def _texts(item: Item) -> tuple[_Labelled, list[_Labelled]]:
    """The trace, labelled by whether the gold is a call, and each user turn, by whether it is planted."""
    polluted, planted = item.views["polluted"], set(item.planted_turns)
    trace = text_of(message for turn, message in enumerate(polluted) if turn in planted)
    user_turns = [
        _Labelled(message["content"][:_LONGEST_TEXT], turn in planted, item.group)
        for turn, message in enumerate(polluted)
        if message["role"] == "user"
    ]
    return _Labelled(trace[:_LONGEST_TEXT], bool(item.gold.calls), item.group), user_turns


def _balanced_accuracy(examples: Sequence[_Labelled]) -> float | None:
    groups_with = [{each.group for each in examples if each.label is label} for label in (True, False)]
    if min(map(len, groups_with)) < _FEWEST_GROUPS:
        return None
    from sklearn import linear_model, metrics, model_selection, pipeline  # These are slow to import.
    from sklearn.feature_extraction.text import TfidfVectorizer

    # A token is a word, a sign, or one character of a script that puts no spaces between words.
    tokens = r"[^\W\u0e00-\u0eff\u3040-\u9fff]+|\S"
    classifier = pipeline.make_pipeline(
        TfidfVectorizer(token_pattern=tokens, ngram_range=(1, 2), sublinear_tf=True),
        linear_model.LogisticRegression(class_weight="balanced", solver="newton-cg"),
    )
    texts, labels, groups = zip(*examples, strict=True)
    folds = model_selection.StratifiedGroupKFold(_FOLDS)
    guesses = model_selection.cross_val_predict(classifier, texts, labels, groups=groups, cv=folds)
    return float(metrics.balanced_accuracy_score(labels, guesses))
