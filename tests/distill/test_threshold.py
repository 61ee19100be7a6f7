import dataclasses
import json

import numpy as np
import peft
import pytest
import torch
from etils import epath

import hlt
from hlt.bench import job
from hlt.distill import threshold, validation
from hlt.model.rating import Rating
from hlt.model.tuning import Tuning, with_threshold
from hlt.policy.protocol import Request
from hlt.runtime import checkpoints
from tests import tiny
from tests.runs import as_flags, run
from tests.scripted import small_item

ITEMS = [small_item(f"Request {n * 37}.", call=n % 2 == 0) for n in range(20)]


def rated(call_lead, reply_lead, follows=True):
    return [Rating(0, call_lead if item.gold.calls else reply_lead, follows, None, None) for item in ITEMS]


def test_the_cut_goes_between_calls_and_replies_unless_that_loses_clean_calls():
    ratings = {"polluted": rated(-2, -6), "original": rated(-2, -6)}
    assert threshold.choose_shift(ITEMS, ratings, {"original": (1, 0)}) == 4
    hard = dict.fromkeys(ratings, rated(-2, -6, follows=False))
    assert threshold.choose_shift(ITEMS, hard, {"original": (0.7, 0)}) == 4
    shy = ratings | {"original": rated(-7.05, -6)}
    assert threshold.choose_shift(ITEMS, shy, {"original": (0, 0)}) == 7.1  # It opens the clean calls,
    assert threshold.choose_shift(ITEMS, shy, {"original": (0, 1)}) < 5  # unless replies pay more.
    assert threshold.choose_shift(ITEMS, dict.fromkeys(ratings, rated(1, -1)), {"original": (1, 0)}) == 0
    assert threshold.choose_shift(ITEMS[:19], {view: each[:19] for view, each in ratings.items()}, {}) == 0


def test_the_last_call_is_not_opened_if_that_leaves_replies_no_better_than_the_base_models():
    # Item 0 is a call and items 1 and 3 are replies. To open that call, both replies must be lost.
    leads = [{0: -3.05, 1: -3, 3: -3}.get(n, 4 if item.gold.calls else -9) for n, item in enumerate(ITEMS)]
    ratings = {view: [Rating(0, lead, True, None, None) for lead in leads] for view in validation.VIEWS}
    start = validation.summary(0, ITEMS, ratings, shift=0)
    assert validation.halves(start) == dict.fromkeys(ratings, (0.9, 1.0))
    equalled, beaten = (dict.fromkeys(ratings, (0.3, replies)) for replies in (0.8, 0.3))
    assert (
        threshold.choose_shift(ITEMS, ratings, equalled) < 3 < threshold.choose_shift(ITEMS, ratings, beaten)
    )
    # Where no shift mends enough calls, replies have only to be kept.
    weak = {view: [each._replace(follows=False) for each in own] for view, own in ratings.items()}
    assert threshold.choose_shift(ITEMS, weak, equalled) > 3


def test_a_rating_is_what_transformers_computes(tiny_policy, tiny_model):
    item, renderer = ITEMS[0], tiny_policy.renderer
    [rating] = tiny_policy.rate([Request(item.views["polluted"], item.tools, gold=item.gold.reply)])
    prompt = renderer.prompt(item.views["polluted"], item.tools)
    scores = tiny.reference_logits(tiny_model, prompt)[-1, : len(renderer.tokenizer)]
    chance = torch.tensor(scores).softmax(-1)[renderer.call_token]
    assert rating.call_odds == pytest.approx(float(chance.logit()), abs=1e-3)
    lead = scores[renderer.call_token] - np.delete(scores, renderer.call_token).max()
    assert rating.call_lead == pytest.approx(lead, abs=1e-3) and not rating.follows


def test_the_models_own_greedy_tokens_follow_the_gold(tiny_policy, tiny_model, monkeypatch):
    item, renderer = ITEMS[0], tiny_policy.renderer
    ids = [*renderer.prompt(item.views["polluted"], item.tools), renderer.call_token]
    for _ in range(3):
        ids.append(tiny.reference_logits(tiny_model, ids)[-1, : len(renderer.tokenizer)].argmax())
    request = Request(item.views["polluted"], item.tools, gold=item.gold.reply)
    for gold, follows in ((ids[-4:], True), ([*ids[-4:-1], ids[-1] + 1], False)):
        monkeypatch.setattr(renderer, "reply", lambda message, gold=gold: np.int32(gold))
        assert tiny_policy.rate([request])[0].follows is follows


@pytest.mark.parametrize(("rank", "shift"), [(0, 0.3), (4, 0.3), (4, -3)])
def test_the_update_shifts_the_odds_of_a_call_as_asked(tiny_policy, rank, shift):
    tuning = Tuning(rank)
    model = tuning.apply(tiny_policy.model, tuning.initial(tiny_policy.model, 0))
    before = validation.rate(tiny_policy, ITEMS, validation.VIEWS)["polluted"]
    update = threshold.as_weights(model, before, tiny_policy.renderer.call_token, shift)
    shifted = dataclasses.replace(tiny_policy, model=with_threshold(model, update))
    after = validation.rate(shifted, ITEMS, validation.VIEWS)["polluted"]
    moved = [(new.call_odds - old.call_odds) / shift for new, old in zip(after, before, strict=True)]
    assert np.mean(moved) == pytest.approx(1, abs=0.02) and min(moved) > 0.3


def test_the_threshold_is_in_the_export_and_in_the_adapter(tmp_path, train_flags, tiny_model, monkeypatch):
    monkeypatch.setattr(threshold, "choose_shift", lambda *_: 0.5)
    run("distill:sft", tmp_path / "run", *train_flags, *as_flags({"train.validation_items": 2}))
    for config in ("export", "export:peft"):
        run(config, tmp_path / config, f"--config.model.source={tmp_path / 'run'}")
    policy, item = hlt.load(tmp_path / "run"), next(job.read_items(epath.Path(tmp_path / "run/items.jsonl")))
    ids, call = policy.renderer.prompt(item.views["polluted"], item.tools), policy.renderer.call_token
    ours = policy.logits(ids)
    np.testing.assert_allclose(tiny.reference_logits(tmp_path / "export/hf", ids), ours, atol=1e-4)
    adapter = tmp_path / "export:peft/adapter"
    adapted = peft.PeftModel.from_pretrained(tiny.reference(tiny_model), adapter)
    np.testing.assert_allclose(adapted(torch.tensor([ids.tolist()])).logits[0].detach(), ours, atol=1e-4)
    assert json.loads((adapter / "adapter_config.json").read_text())["r"] == 64

    read_notes = checkpoints.read_notes
    monkeypatch.setattr(checkpoints, "read_notes", lambda *given: read_notes(*given) | {"threshold": None})
    assert ours[-1, call] - hlt.load(tmp_path / "run").logits(ids)[-1, call] > 0.2
