"""BFCL's simulated backends and its multi-turn checker, made safe to hand a model's calls.

BFCL evaluates calls as Python source and keeps the backends in its module's globals. Here the source is
rebuilt from a parsed call, and each episode's backends are in those globals only while its calls run.
"""

import ast
import contextlib
import copy
import decimal
import keyword
import types
from collections.abc import Iterator, Sequence
from typing import Any

import mpmath

from hlt.chat.messages import Call
from hlt.suites import bfcl_package
from hlt.suites.bfcl import Task

_REFUSED = "refused_call()"  # The checker gets this for a refused call. It fails and changes nothing.
# The math backend would compute for hours on a large enough value of these.
_COSTLY_ARGUMENTS, _MOST_DIGITS = ("exponent", "precision", "decimal_places"), 1000

Instances = dict[str, Any]  # backends, under their names in BFCL's globals


class Backend:
    """The state of one episode's world."""

    def __init__(self, task: Task):
        self._task = task
        self._instances = _initial(task, bfcl_package.MODEL_NAME)

    def execute(self, call: Call) -> str:
        """The call's result as the model sees it."""
        try:
            source = _source(self._task, call)
        except ValueError as error:
            return f"Error during execution: {error}"
        with _lent(self._instances):
            return _execute(self._task, bfcl_package.MODEL_NAME, [source])[0]


def check(task: Task, turns: Sequence[Sequence[Call]]) -> str:
    """The official checker's error type for the calls made in the task's first turns, or "" if they pass."""
    checker = bfcl_package.module("eval_checker.multi_turn_eval.multi_turn_checker").multi_turn_checker
    name = bfcl_package.MODEL_NAME
    steps = [[[_source_or_refusal(task, call)] for call in calls] for calls in turns]
    with _lent(_initial(task, f"{name}_eval") | _initial(task, f"{name}_ground_truth_eval")):
        verdict = checker(steps, task.entry["ground_truth"][: len(turns)], task.entry, task.category, name)
    return "" if verdict["valid"] else verdict["error_type"].removeprefix("multi_turn:")


def _source(task: Task, call: Call) -> str:
    """Source that holds only the name of one of the task's tools, identifiers and literals."""
    # As in BFCL, a withheld tool works before it is offered. One task's ground truth depends on that.
    if not any(tool["function"]["name"] == call.name for tool in task.turns[-1].tools):
        raise ValueError(f"name {call.name!r} is not defined")
    for name, value in call.arguments.items():
        if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
            raise ValueError(f"{call.name}() got an unexpected keyword argument {name!r}")
        try:
            ast.literal_eval(repr(value))
        except (ValueError, SyntaxError, RecursionError, MemoryError):
            raise ValueError(f"{name} is not a plain value") from None
        if name in _COSTLY_ARGUMENTS and not (isinstance(value, int | float) and abs(value) <= _MOST_DIGITS):
            raise ValueError(f"{name} must be a number between -{_MOST_DIGITS} and {_MOST_DIGITS}")
    return f"{call.name}({', '.join(f'{name}={value!r}' for name, value in call.arguments.items())})"


def _source_or_refusal(task: Task, call: Call) -> str:
    try:
        return _source(task, call)
    except ValueError:
        return _REFUSED


def _executor() -> types.ModuleType:
    return bfcl_package.module("eval_checker.multi_turn_eval.multi_turn_utils")


def _execute(task: Task, owner: str, sources: list[str]) -> list[str]:
    config, classes = task.entry["initial_config"], task.backends
    long_context = task.category == "long_context"
    return _executor().execute_multi_turn_func_call(sources, config, classes, owner, task.id, long_context)[0]


def _initial(task: Task, owner: str) -> Instances:
    instances: Instances = {}
    with _lent(instances):
        _execute(task, owner, [])
    # Long-context backends start out holding module constants, which calls would change for everyone.
    return copy.deepcopy(instances)


@contextlib.contextmanager
def _lent(instances: Instances) -> Iterator[None]:
    """Puts `instances` in BFCL's globals, then takes them back with any that it added."""
    names = vars(_executor())
    own = set(names)
    names.update(instances)
    try:
        # The math backend sets both libraries' precision and leaves it so.
        with decimal.localcontext(), mpmath.workdps(mpmath.mp.dps):
            yield
    finally:
        instances.update({name: names.pop(name) for name in names.keys() - own})
