import numpy as np
import pytest

from hlt.bench.items import Gold
from hlt.chat.messages import Call, assistant, number_calls, result
from hlt.chat.render import Renderer
from hlt.distill import losses, views
from tests import runs, tiny
from tests.scripted import small_item


def test_the_note_ends_the_last_user_turn_or_follows_a_result():
    call, ask = small_item("Cancel it."), small_item("Cancel one.", call=False)
    assert views.hinted(call) == [
        call.views["original"][0],
        {"role": "user", "content": 'Cancel it.\n\n(The request needs cancel, with id = "A-1".)'},
    ]
    assert views.hinted(ask)[-1]["content"].endswith("along these lines: Which id?)")
    after = [*call.views["original"], assistant(calls=[Call("cancel", {})]), result("Gone.")]
    *kept, note = views.hinted(small_item("", views={"original": after}, gold=Gold((), "Done.", "answer")))
    assert (
        kept == after
        and note["role"] == "user"
        and note["content"].startswith("(The answer is already known")
    )
    assert views.quotes_note(note["content"]) and not views.quotes_note("Which id do you mean?")


def test_a_new_teacher_view_and_a_new_loss_each_take_one_entry(tmp_path, train_flags, monkeypatch):
    def first_loss(name, **keys):
        flags = runs.as_flags({"train.steps": 1} | keys)
        runs.run("distill:offpolicy", tmp_path / name, *train_flags, *flags)
        return runs.losses(tmp_path / name)[0]

    monkeypatch.setitem(views.TEACHER_VIEWS, "same", lambda item: item.views["polluted"])
    monkeypatch.setitem(losses.DIVERGENCES, "plus_one", lambda *given: losses.forward_kl(*given) + 1)
    same = {"teacher.view": "same", "train.original_share": 0}
    assert np.abs(first_loss("view", **same)) < 1e-4
    assert first_loss("loss", **same, **{"train.loss": "plus_one"}) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("template", ["mistral_7b_v0_3", "mistral_nemo"])
def test_a_note_after_a_result_reaches_a_template_that_wants_turns_to_alternate(template):
    item = small_item("Cancel it.")
    after = [*item.views["original"], assistant(calls=[Call("cancel", {})]), result("Gone.")]
    hinted = views.hinted(small_item("", views={"original": number_calls(after)}))
    text = Renderer(tiny.make_tokenizer(template)).render(hinted, item.tools).text
    assert text.index("Gone.") < text.index("The request needs cancel")
