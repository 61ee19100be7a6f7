"""Score a model on the three-view benchmark, locally or through an endpoint."""

from ml_collections import ConfigDict

from hlt import defaults


def get_config() -> ConfigDict:
    return defaults.job(
        "eval",
        model=defaults.model(),
        mesh=defaults.mesh(),
        sampling=defaults.sampling(),
        data=defaults.data("test"),
        bench=defaults.bench(),
        views="original,polluted,oracle",  # add `warned` for the Polluted view under a warning prompt
        warning="",  # the text that `warned` adds to the system prompt; empty uses the built-in one
        warn_always=False,  # add that text in every view
        rescore=False,  # score the stored predictions, and ask the model for nothing
    )
