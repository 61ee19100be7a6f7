"""Score a model, train pollution out of it, score it again and export it."""

from ml_collections import ConfigDict

from hlt import defaults


def get_config() -> ConfigDict:
    config = defaults.job(
        "demo",
        model=defaults.model(),
        teacher=defaults.teacher(),
        mesh=defaults.mesh(),
        data=defaults.data("test") | {"limit": 44},  # what is scored; training uses the `train` split
        bench=defaults.bench(),
        train=defaults.train("opd"),
        sampling=defaults.sampling(),
    )
    # Twelve items can catch a collapse, and are too few to choose among checkpoints.
    config.train.update(steps=24, rollouts=2, max_new_tokens=48, validate_every=0, validation_items=12)
    return config
