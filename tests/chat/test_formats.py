"""Each call syntax on real chat templates: prompts, golds, parsing and spans."""

import pytest

import hlt
from hlt.chat import formats, spans
from hlt.chat.messages import Call, assistant, number_calls, result, system, tool, user
from hlt.chat.render import Renderer
from tests.chat.test_render import official
from tests.tiny import make_tokenizer

PROPERTIES = {"zip": {"type": "string"}, "sizes": {"type": "array"}, "rush": {"type": "boolean"}}
TOOLS = [
    tool("ship_all", "Ships every parcel", {"type": "object", "properties": {"when": {"type": "string"}}}),
    tool("ship", "Ships a parcel", {"type": "object", "properties": PROPERTIES}),
]
CALL = Call("ship", {"zip": "1234", "sizes": [1, "Zoë"], "rush": True})
BOTH = assistant(calls=[CALL, Call("ship_all", {})])
HISTORY = number_calls(
    [
        system("Policy."),
        user("First."),
        assistant(calls=[CALL]),
        result("Sent."),
        assistant("Done."),
        user("Next."),
    ]
)
TEMPLATES = {
    "qwen3": "hermes",
    "qwen3_coder": "qwen_xml",
    "qwen3_5_nothink": "qwen_xml",
    "qwen3_5_think": "qwen_xml",
    "nemotron_3_nano": "qwen_xml",
    "llama3_1": "bare_json",
    "llama3_2": "bare_json",
    "lfm2_2_5_v4": "pythonic",
    "olmo3_instruct": "pythonic",
    "mistral_medium_3_5": "mistral",
    "mistral_large_4": "mistral",
}
# These list tools, but leave writing the calls to the client.
HUB = {"ibm-granite/granite-3.3-2b-instruct": "json_list", "HuggingFaceTB/SmolLM3-3B": "hermes"}


def open_renderer(name):
    if name not in HUB:
        return Renderer(make_tokenizer(name, "<|eot_id|>" if "llama" in name else "<|im_end|>"))
    from transformers import AutoTokenizer

    try:
        return Renderer(AutoTokenizer.from_pretrained(name))
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")


@pytest.mark.parametrize(("name", "syntax"), (TEMPLATES | HUB).items())
def test_a_template_chooses_its_syntax_and_everything_follows(name, syntax):
    renderer = open_renderer(name)
    assert renderer.syntax is formats.syntaxes()[syntax]
    written = renderer.decode(renderer.reply(assistant(calls=[CALL])))
    assert hlt.parse_action(written, tools=TOOLS) == hlt.Action("call", (CALL,))
    assert renderer.can_write(BOTH, TOOLS) == ("llama" not in name)
    assert renderer.call_token is not None

    prompt = renderer.render(HISTORY, TOOLS)
    assert written.strip() in prompt.text and "Sent." in prompt.text
    if name in TEMPLATES and name != "llama3_2":  # which prints today's date
        assert prompt.ids.tolist() == official(renderer.tokenizer, HISTORY, TOOLS)
    found = spans.find(renderer, HISTORY, TOOLS)
    texts = {span.kind: renderer.decode(prompt.ids[span.start : span.stop]) for span in found}
    assert [texts[kind].strip(" \"',<>/") for kind in ("names", "descriptions", "request")] == [
        "ship",
        "Ships a parcel",
        "Next.",
    ]
    assert "rush" in texts["schemas"] and "when" not in texts["schemas"]


def test_a_template_that_prints_the_date_gets_a_fixed_one():
    assert "Today Date: 01 Jan 2026" in open_renderer("llama3_2").render(HISTORY, TOOLS).text


def test_a_value_that_the_syntax_would_change_cannot_be_a_gold():
    gold = assistant(calls=[Call("ship", {"zip": 1234})])  # without quotes, it reads back as a string
    assert not open_renderer("qwen3_coder").can_write(gold, TOOLS)


TOY = """
import re

from hlt.chat.messages import to_json
from hlt.chat.syntax import Delimiters
from hlt.chat.syntax import Syntax
from hlt.chat.syntax import read_json_arguments

SYNTAX = Syntax(
    re.compile(r"@@(\\w+)!"),
    read_json_arguments,
    marker="@@NAME!",
    write=lambda calls: "".join(f"@@{call.name}!{to_json(call.arguments)}" for call in calls),
    delimiters=Delimiters(before_name="@@", after_name="!", open_brackets=0),
)
"""


def test_one_new_file_adds_a_syntax(tmp_path, monkeypatch, request):
    (tmp_path / "toy.py").write_text(TOY)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    formats.syntaxes.cache_clear()
    request.addfinalizer(formats.syntaxes.cache_clear)
    tokenizer = make_tokenizer()
    tokenizer.chat_template = (
        "{% if tools %}Call with @@NAME! {{ tools | tojson }}{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    renderer = Renderer(tokenizer)
    written = renderer.decode(renderer.reply(BOTH))
    assert written.endswith("@@ship_all!{}") and hlt.parse_action(written).calls[0] == CALL
    assert '@@ship!{"zip"' in renderer.render(HISTORY, TOOLS).text
    assert renderer.syntax.delimiters.before_name == "@@"
