"""Amazon Bedrock's Converse API, and the invocation logs that hold its requests or those of other APIs."""

from typing import Any

from hlt.chat.normalise import result_text, shown
from hlt.logs.layouts import NOTHING, CallPart, Json, Log, Part, ResultPart, Thought, find


def read_record(record: Json, log: Log) -> list[Json] | None:
    if request := find(record, "inputBodyJson", "modelInput"):
        response = find(record, "output.outputBodyJson", "modelOutput")
        tools = find(request, "tools", "toolConfig.tools")
        return [
            {"metadata": record.get("requestMetadata")} | request | {"tools": tools, "response": response}
        ]
    tools = find(record, "toolConfig.tools")
    return None if tools is None else [record | {"tools": tools}]


def read_reply(response: Json) -> list[Any] | None:
    message = find(response, "output.message")
    return [message] if message else None


def read_part(part: Json) -> Part | None:
    if use := part.get("toolUse"):
        return CallPart(use.get("toolUseId"), use.get("name"), use.get("input"))
    if result := part.get("toolResult"):
        text = "\n".join(map(_block_text, result.get("content") or []))
        return ResultPart(result.get("toolUseId"), None, text, result.get("status") == "error")
    if part.get("reasoningContent"):
        return Thought(find(part, "reasoningContent.reasoningText.text") or "")
    return NOTHING if part.get("cachePoint") else find(part, "guardContent.text.text")


def read_tool(entry: Json) -> list[Json] | None:
    if spec := entry.get("toolSpec"):
        return [spec | {"inputSchema": find(spec, "inputSchema.json")}]
    return [] if entry.keys() & {"cachePoint", "systemTool"} else None


def _block_text(block: Json) -> str:
    if (content := find(block, "json", "text")) is None:
        raise ValueError(f"a result holds {shown(next(iter(block), None))}, and only text can be read")
    return result_text(content)
