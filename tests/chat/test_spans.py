import json

import pytest

from hlt.chat import spans
from hlt.chat.messages import assistant, system, tool, user
from hlt.chat.render import Renderer
from tests.tiny import make_tokenizer

TOOLS = [
    tool(name, description, {"type": "object", "properties": {key: {"type": "string"}}})
    for name, description, key in [
        ("get_order_items", "Wie get_order, für Artikel: 商品", "größe"),
        ("get_order", "Look up an order", "name"),
    ]
]
MESSAGES = [system("Prefer get_order."), user("Où est 商品"), assistant("Which one?"), user("Où est 商品")]


@pytest.mark.parametrize("name", ["qwen3", "granite"])
def test_spans_decode_to_the_intended_text(name, request):
    tokenizer = request.getfixturevalue("granite_tokenizer") if name == "granite" else make_tokenizer(name)
    renderer = Renderer(tokenizer)
    ids, found = renderer.prompt(MESSAGES, TOOLS), spans.find(renderer, MESSAGES, TOOLS)
    texts = {(span.kind, span.tool): tokenizer.decode(ids[span.start : span.stop]) for span in found}
    for function in (offered["function"] for offered in TOOLS):
        wanted = (
            function["name"],
            function["description"],
            json.dumps(function["parameters"], ensure_ascii=False),
        )
        for kind, text in zip(spans.TOOL_KINDS, wanted, strict=True):
            got = texts[kind, function["name"]]
            assert text in got and not got.replace(text, "").strip(' "{}\n')  # a token may reach over an edge
        assert texts[spans.NAME_ENDS, function["name"]] in ('"', '",')
    assert texts["request", ""] == "Où est 商品"
    assert texts["history", ""].startswith("Où est") and "Which one?" in texts["history", ""]
