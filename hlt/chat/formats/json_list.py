"""A marker, then a list: <|tool_call|>[{"name": "get_order", "arguments": {"id": 7}}]

That is Granite 3's marker. Mistral 7B and Nemo have [TOOL_CALLS].
"""

import re

from hlt.chat.messages import to_json
from hlt.chat.syntax import Syntax, read_json_calls

SYNTAX = Syntax(
    re.compile(r"<\|tool_call\|>|\[TOOL_CALLS\]"),
    read_json_calls,
    marker="<|tool_call|>",
    write=lambda calls: "<|tool_call|>" + to_json([vars(call) for call in calls]),
)
