"""Mistral: [TOOL_CALLS]get_order[ARGS]{"id": 7}"""

import re

from hlt.chat.syntax import Delimiters, Syntax, read_json_arguments

SYNTAX = Syntax(
    re.compile(r"\[TOOL_CALLS\]\s*([\w.-]+)\s*(?:\[CALL_ID\]\w*)?(?:\[ARGS\])?"),
    read_json_arguments,
    delimiters=Delimiters(before_name="[TOOL_CALLS]", after_name="[", open_brackets=0, early_arguments=""),
)
