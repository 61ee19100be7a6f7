"""BFCL v4's single-turn questions and multi-turn tasks, with messages and tools in normal form."""

import ast
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from hlt import errors
from hlt.chat.messages import Call, Message, Tool, user
from hlt.chat.normalise import normalise_messages, normalise_tools
from hlt.runtime.files import Record
from hlt.suites import bfcl_package

SINGLE_TURN = ("simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance")
LIVE = ("live_simple", "live_multiple", "live_parallel", "live_parallel_multiple", "live_irrelevance")
MULTI_TURN = ("base", "miss_func", "miss_param", "long_context")


@dataclasses.dataclass(frozen=True)
class Question:
    id: str
    category: str
    messages: list[Message]
    tools: list[Tool]
    functions: list[dict[str, Any]]  # the tools as BFCL writes them, in the same order
    # One {name: {argument: [accepted values]}} per expected call; none for irrelevance. "" accepts leaving
    # the argument out, and the keys of an accepted object have lists of accepted values in turn.
    answers: list[dict[str, dict[str, list[Any]]]]


@dataclasses.dataclass(frozen=True)
class TaskTurn:
    request: Message
    tools: list[Tool]  # those on offer in this turn
    gold: tuple[Call, ...]  # empty where a function or a parameter is missing


@dataclasses.dataclass(frozen=True)
class Task:
    id: str
    category: str
    turns: tuple[TaskTurn, ...]
    entry: dict[str, Any]  # BFCL's record, with its `ground_truth`

    @property
    def group(self) -> str:
        """The four categories vary the same 200 scenarios."""
        return f"multi_turn_{self.id.rpartition('_')[2]}"

    @property
    def backends(self) -> list[str]:
        return self.entry["involved_classes"]


def single_turn(categories: Sequence[str] = SINGLE_TURN) -> list[Question]:
    return [
        Question(
            id=entry["id"],
            category=category,
            messages=normalise_messages(entry["question"][0]),
            tools=normalise_tools(entry["function"]),
            functions=entry["function"],
            answers=entry.get("ground_truth", []),
        )
        for category, entry in _entries(categories, SINGLE_TURN + LIVE, prefix="")
    ]


def multi_turn(categories: Sequence[str] = MULTI_TURN) -> list[Task]:
    entries = _entries(categories, MULTI_TURN, prefix="multi_turn_")
    return [Task(entry["id"], category, tuple(_turns(entry)), entry) for category, entry in entries]


def accepts(question: Question, calls: Sequence[Call]) -> bool:
    """The verdict of BFCL's own checker, which ignores letter case and most punctuation."""
    if not question.answers:
        return not calls
    return bfcl_package.module("eval_checker.ast_eval.ast_checker").ast_checker(
        question.functions,
        [{call.name: call.arguments} for call in calls],
        question.answers,
        bfcl_package.module("constants.enums").Language.PYTHON,
        question.category,
        bfcl_package.MODEL_NAME,
    )["valid"]


def _entries(categories: Sequence[str], known: Sequence[str], prefix: str) -> Iterator[tuple[str, Record]]:
    for category in dict.fromkeys(categories or [""]):
        if category not in known:
            raise errors.unknown("BFCL category", category, known)
        name = f"BFCL_v4_{prefix}{category}.json"
        answers = [] if "irrelevance" in category else bfcl_package.read(f"possible_answer/{name}")
        by_id = {answer["id"]: answer for answer in answers}
        for entry in bfcl_package.read(name):
            yield category, entry | by_id.get(entry["id"], {})


def _turns(entry: dict[str, Any]) -> Iterator[TaskTurn]:
    every = {tool["function"]["name"]: tool for name in entry["involved_classes"] for tool in _tools(name)}
    late = entry.get("missed_function", {})
    offered = [tool for name, tool in every.items() if not any(name in names for names in late.values())]
    prompts = bfcl_package.module("constants.default_prompts")
    announcement = prompts.DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC
    for index, (messages, sources) in enumerate(zip(entry["question"], entry["ground_truth"], strict=True)):
        offered = offered + [every[name] for name in late.get(str(index), ())]
        request = user(messages[0]["content"] if messages else announcement)
        yield TaskTurn(request, offered, tuple(_read_call(source, every) for source in sources))


@functools.cache
def _tools(backend: str) -> list[Tool]:
    files = bfcl_package.module("constants.executable_backend_config").MULTI_TURN_FUNC_DOC_FILE_MAPPING
    return normalise_tools(bfcl_package.read(f"multi_turn_func_doc/{files[backend]}"))


def _read_call(source: str, tools: dict[str, Tool]) -> Call:
    """A ground-truth call, which is Python source and may pass arguments by position."""
    node: Any = ast.parse(source, mode="eval").body
    names = tools[node.func.id]["function"]["parameters"]["properties"]
    arguments = dict(zip(names, node.args, strict=False)) | {word.arg: word.value for word in node.keywords}
    return Call(node.func.id, {name: ast.literal_eval(value) for name, value in arguments.items()})
