"""How the providers spell the parts of a turn, and the entries of a list of tools. Any layout may hold any."""

import dataclasses
import re
from typing import Any

from hlt.chat.normalise import result_text, shown
from hlt.logs.layouts import Json, find, needed

# The tools that the provider runs itself, and notes that the model did not write.
_UNSEEN = re.compile(
    r"\w+_(?:call|output|tool_use|tool_result)|mcp_\w+|server_tool_call_response|container_upload|compaction"
    r"|redacted_thinking|data|non_standard"
)
_UNSEEN_KEYS = re.compile(
    "cachePoint|executableCode|codeExecutionResult|tool(Call|Response)|thoughtSignature"
)
_BUILT_IN_KEYS = re.compile(
    r"google[A-Z]\w+|\w+Search|codeExecution|urlContext|retrieval|computerUse|mcpServers|cachePoint|systemTool"
)
# Built-in tools that the client runs have no schema, and are called like any other. Anthropic's types end in a date.
_RUN_BY_THE_CLIENT = re.compile(r"(?:bash|computer|memory|text_editor)_\d{8}|(?:local_)?shell|apply_patch")
_WRAPPERS = ({"result"}, {"output"}, {"content"}, {"name", "content"})  # Gemini's result must be an object.


@dataclasses.dataclass(frozen=True)
class CallPart:
    id: Any
    name: Any
    arguments: Any


@dataclasses.dataclass(frozen=True)
class ResultPart:
    id: Any
    name: Any
    content: Any
    failed: bool = False


@dataclasses.dataclass(frozen=True)
class Thought:
    text: str


def read_part(part: Any) -> Any:
    """A call, a result, a thought (an empty one for what is left out), or else what may be text."""
    if not isinstance(part, dict):
        return part
    if not (kind := part.get("type")):
        return _keyed_part(camel_cased(part)) or part
    if kind in ("tool_use", "tool_call", "function_call") and "tool_type" not in part:
        arguments = needed(part, "input") if kind == "tool_use" else find(part, "arguments", "args")
        return CallPart(find(part, "call_id", "id"), part.get("name"), arguments)
    if kind in ("tool_result", "tool_call_response"):
        call_id, content = find(part, "tool_use_id", "id"), find(part, "content", "response", "result")
        return ResultPart(call_id, part.get("name"), content, part.get("is_error") is True)
    if kind in ("thinking", "reasoning"):
        text = find(part, "text", "thinking", "reasoning", "content")
        return Thought(text if isinstance(text, str) and not part.get("redacted") else "")
    if kind == "text" and isinstance(part.get("content"), str):
        return part["content"]
    return Thought("") if "tool_type" in part or _UNSEEN.fullmatch(str(kind)) else part


def _keyed_part(part: Json) -> Any:
    """Bedrock and Gemini name a part's kind by its key."""
    if call := find(part, "toolUse", "functionCall"):
        return CallPart(find(call, "toolUseId", "id"), call.get("name"), find(call, "input", "args"))
    if result := part.get("toolResult"):
        text = "\n".join(map(_block_text, result.get("content") or []))
        return ResultPart(result.get("toolUseId"), None, text, result.get("status") == "error")
    if result := part.get("functionResponse"):
        said, failed = result.get("response"), bool(find(result, "response.error"))
        if isinstance(said, dict) and set(said) in _WRAPPERS:
            said = find(said, "result", "output", "content")
        return ResultPart(result.get("id"), result.get("name"), said, failed)
    if part.get("thought") or part.get("reasoningContent"):
        return Thought(str(find(part, "reasoningContent.reasoningText.text", "text") or ""))
    is_unseen = any(map(_UNSEEN_KEYS.fullmatch, part)) and not part.get("text")
    return Thought("") if is_unseen else find(part, "guardContent.text.text")


def _block_text(block: Json) -> str:
    if (content := find(block, "json", "text")) is None:
        raise ValueError(f"a result holds {shown(next(iter(block), None))}, and only text can be read")
    return result_text(content)


def read_tool(entry: Any) -> list[Any]:
    """The functions in one entry of a list of tools. A tool that the provider runs has none."""
    if not isinstance(entry, dict):
        return [entry]
    kind, keyed = str(entry.get("type", "function")), camel_cased(entry)
    if spec := keyed.get("toolSpec"):
        return [spec | {"inputSchema": find(spec, "inputSchema.json")}]
    if "functionDeclarations" in keyed:
        return [
            each | {"parameters": each.get("parametersJsonSchema") or _schema(each.get("parameters"))}
            for each in map(camel_cased, keyed["functionDeclarations"])
        ]
    if kind == "namespace":
        return needed(entry, "tools")
    if keyed.keys() & {"function", "parameters", "inputSchema"} and kind != "tool_search":
        return [entry]
    if kind == "custom" and "name" in entry:  # It takes free text.
        schema = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
        return [entry | {"parameters": schema}]
    if _RUN_BY_THE_CLIENT.fullmatch(kind):
        anything = {"type": "object", "additionalProperties": True}
        return [{"name": entry.get("name", kind), "parameters": anything}]
    is_built_in = re.search(r"_\d{8}$", kind) or (kind != "function" and "name" not in entry)
    return [] if is_built_in or (keyed and all(map(_BUILT_IN_KEYS.fullmatch, keyed))) else [entry]


def _schema(schema: Any) -> Any:
    """Respells Gemini's keywords, such as `any_of`, and leaves the names of properties alone."""
    if isinstance(schema, list):
        return list(map(_schema, schema))
    if not isinstance(schema, dict):
        return schema
    schema = camel_cased(schema)
    schema.pop("propertyOrdering", None)
    if isinstance(schema.get("properties"), dict):
        schema["properties"] = {name: _schema(inner) for name, inner in schema["properties"].items()}
    return schema | {key: _schema(schema[key]) for key in ("items", "anyOf") if key in schema}


def camel_cased(value: Json) -> Json:
    """Also drops the fields that an SDK writes as null."""
    return {re.sub("_(.?)", lambda m: m[1].upper(), key): v for key, v in value.items() if v is not None}
