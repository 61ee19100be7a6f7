"""The one owner of prompts, replies and stop tokens, on the model's own chat template."""

import datetime
import functools
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import jinja2
import numpy as np

from hlt import console
from hlt.chat import fallbacks, formats
from hlt.chat import messages as chat
from hlt.chat.actions import parse_action
from hlt.chat.formats import hermes
from hlt.chat.messages import Call, Message, Tool, assistant, calls_of, result, system, to_json, user
from hlt.chat.normalise import normalise_messages, normalise_tools
from hlt.chat.tokens import Encoded, Encoder
from hlt.errors import UserError

_CALL = Call("marked_call", {"marked_key": "marked_value"})
_TOOL = chat.tool(_CALL.name, "marked_description", {"type": "object", "properties": {}})
_REQUEST = user("marked_request")
# A template that prints today's date gets a fixed one, so that a prompt is the same on every day.
_NOW = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")
_TODAY = datetime.date(2026, 1, 1)


class Renderer:
    """Turns conversations into token ids. It probes the template once, and makes up for what it loses."""

    # What the template does by itself. Each is taken for granted until its probe has run.
    _lists_tools = _shows_results = _writes_calls = _shows_reasoning = _joins_calls = True
    _keeps_system = _shows_later_system = _hears_after_result = True

    def __init__(self, tokenizer: Any, stop_ids: Iterable[int] = (), thinking: bool = False) -> None:
        self.tokenizer = tokenizer
        self.stop_ids = tuple(sorted({*stop_ids, tokenizer.eos_token_id} - {None}))
        self.thinking = thinking
        self._encoder = Encoder(tokenizer)
        self._name = tokenizer.name_or_path
        if not tokenizer.chat_template:
            raise UserError(f"{self._name} has no chat template. Use an instruction-tuned model.")
        call = assistant(calls=[_CALL])
        self._probe(call)
        if not self.can_write(call):
            raise UserError(
                f"The chat template of {self._name} writes calls in a form that hlt cannot read. "
                "Serve the model and set model.endpoint instead."
            )
        self.syntax = next(formats.find_calls(self.decode(self.reply(call)), {})).syntax

    @classmethod
    def load(cls, folder: str | Path, thinking: bool = False) -> "Renderer":
        """The renderer of a Hugging Face folder."""
        from transformers import AutoTokenizer

        try:
            tokenizer = AutoTokenizer.from_pretrained(folder)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot read the tokenizer in {folder}: {str(error).splitlines()[0]}") from None
        stop_ids: list[int] = []
        for path in (Path(folder, "generation_config.json"), Path(folder, "config.json")):
            if path.exists() and (ids := json.loads(path.read_bytes()).get("eos_token_id")) is not None:
                stop_ids += ids if isinstance(ids, list) else [ids]
        return cls(tokenizer, stop_ids, thinking)

    def render(
        self, messages: Sequence[Message], tools: Sequence[Tool] = (), keep_reasoning: bool = False
    ) -> Encoded:
        """The prompt for the assistant's next turn, as text and as tokens."""
        try:
            messages, tools = normalise_messages(list(messages)), normalise_tools(list(tools))
            if not messages:
                raise ValueError("it has no messages")
            return self._encoder.encode(self._text(messages, tools, keep_reasoning))
        except (ValueError, jinja2.TemplateError) as error:
            raise UserError(f"Cannot render this conversation for {self._name}: {error}") from None

    def prompt(
        self, messages: Sequence[Message], tools: Sequence[Tool] = (), keep_reasoning: bool = False
    ) -> np.ndarray:
        return self.render(messages, tools, keep_reasoning).ids

    def reply(self, message: Message) -> np.ndarray:
        """The tokens that the model would write for this assistant turn, ending in a stop token."""
        # Templates are not prefix-stable, so the turn is rendered after a fixed request, not a real history.
        before, whole = self._text([_REQUEST], []), self._text([_REQUEST, message], [], open_turn=False)
        ids = self._encoder.encode(whole.removeprefix(before)).ids
        stops = np.flatnonzero(np.isin(ids, self.stop_ids))
        if not whole.startswith(before) or not stops.size:
            raise UserError(
                f"The chat template of {self._name} does not write a reply as its prompt followed by text and "
                "a stop token. Check its eos_token_id, or serve the model and set model.endpoint."
            )
        return ids[: stops[-1] + 1]

    def can_write(self, message: Message, tools: Sequence[Tool] = ()) -> bool:
        """Whether the template holds this turn's calls in one reply. Llama 3's has no room for a second call."""
        calls = calls_of(message)
        if len(calls) > 1 and not self._joins_calls:
            return False
        return not calls or list(parse_action(self.decode(self.reply(message)), tools=tools).calls) == calls

    @functools.cached_property
    def call_token(self) -> int | None:
        """The first token of a call. None if a reply starts alike, as it does in a thinking block."""
        call, text = (self.reply(turn)[0] for turn in (assistant(calls=[_CALL]), assistant("marked_text")))
        return None if call == text else int(call)

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        """The text of a completion, without its stop token."""
        kept = [int(token) for token in ids if token not in self.stop_ids]
        return self.tokenizer.decode(kept, clean_up_tokenization_spaces=False)

    def _probe(self, call: Message) -> None:
        policy, outcome = system("marked_policy"), result("marked_result")
        if not self._shows([policy, _REQUEST], tools=[]):
            raise UserError(f"The chat template of {self._name} loses the system or user turn. Use another.")
        reasoned = call | {"reasoning_content": "marked_thought"}
        two_calls = assistant("marked_text", [_CALL, Call("marked_second", {})])
        self._lists_tools = self._shows([_REQUEST], "marked_description")
        self._shows_results = self._lists_tools and self._shows([_REQUEST, call, outcome], "marked_result")
        self._writes_calls = self._shows_results and self._shows([_REQUEST, call, outcome], "marked_value")
        self._shows_reasoning = self._writes_calls and self._shows(
            [_REQUEST, reasoned, outcome], "marked_thought"
        )
        self._joins_calls = not self._writes_calls or self._shows(
            [_REQUEST, two_calls, outcome, outcome], "marked_text", "marked_second"
        )

        # A template that lists tools but drops calls names, in its instructions, the syntax that it wants.
        named = (
            s
            for s in formats.syntaxes().values()
            if s.marker and s.marker in str(self.tokenizer.chat_template)
        )
        asked_for = next(named, None) if self._lists_tools else None
        self._write_calls = (asked_for and asked_for.write) or hermes.write
        if not (self._writes_calls or asked_for):
            self._lists_tools = self._shows_results = False
            console.log(f"The chat template of {self._name} ignores tools, so they are written as text.")

        # A template can treat a turn by its place, so every part must be seen to survive a longer history.
        start = [policy, user("marked_first"), assistant("marked_reply")]
        histories = [*start, _REQUEST], [*start, _REQUEST, call, outcome]
        self._keeps_system = all(map(self._shows, histories))
        self._hears_after_result = self._shows([_REQUEST, call, outcome, user("marked_note")], "marked_note")
        self._shows_later_system = self._shows([*start, system("marked_update"), _REQUEST])
        if not all(map(self._shows, histories)):  # again, now that the fallbacks for system turns are on
            raise UserError(f"The chat template of {self._name} loses part of a longer history. Use another.")

    def _shows(self, messages: list[Message], *markers: str, tools: Sequence[Tool] = (_TOOL,)) -> bool:
        """Whether the prompt holds these markers, or else all that went in."""
        try:
            text = self._text(messages, tools)
        except (jinja2.TemplateError, TypeError):
            return False
        return all(
            marker in text for marker in markers or re.findall(r"marked_\w+", to_json([messages, tools]))
        )

    def _text(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        keep_reasoning: bool = False,
        open_turn: bool = True,
    ) -> str:
        turns, tools = [self._escaped(message) for message in messages], self._encoder.escape(list(tools))
        if not self._hears_after_result:
            turns = fallbacks.last_words_in_result(turns)
        if keep_reasoning:
            request = max((i for i, m in enumerate(turns) if m["role"] == "user"), default=0)
            lost = request if self._shows_reasoning else len(turns)
            turns[:lost] = map(fallbacks.reasoning_as_text, turns[:lost])
        if not self._writes_calls:
            turns = [fallbacks.calls_as_text(turn, self._write_calls) for turn in turns]
        elif not self._joins_calls:
            turns = fallbacks.one_call_per_turn(turns)
        if not self._shows_results:
            turns = list(map(fallbacks.result_as_text, turns))
        if not self._lists_tools:
            turns, tools = fallbacks.tools_as_text(turns, tools), []
        if not self._keeps_system:
            turns = fallbacks.system_as_text(turns)
        elif not self._shows_later_system:
            turns = fallbacks.one_system_turn(turns)
        return self._apply(turns, tools, open_turn).replace(fallbacks.MASK, "")

    def _escaped(self, message: Message) -> Message:
        """Arguments may be copied from anyone. They are escaped as values, as JSON has escapes of its own."""
        trusted, turn = message["role"] in ("system", "assistant"), chat.with_object_arguments(message)
        escaped = {
            key: self._encoder.escape(value, trusted and key != "tool_calls") for key, value in turn.items()
        }
        for call in escaped.get("tool_calls", ()):
            call["function"]["arguments"] = to_json(call["function"]["arguments"])
        return cast(Message, escaped)

    def _apply(self, turns: list[Message], tools: Sequence[Tool], open_turn: bool) -> str:
        template = self.tokenizer.get_chat_template(tools=tools or None)
        return self.tokenizer.apply_chat_template(
            # Several templates would encode a string of arguments a second time, and Mistral's check the ids.
            [chat.with_object_arguments(turn) for turn in chat.number_calls(turns, chat.PORTABLE_ID)],
            tools=tools or None,
            chat_template=_NOW.sub(lambda now: repr(_TODAY.strftime(now[2])), template),
            tokenize=False,
            add_generation_prompt=open_turn,
            enable_thinking=self.thinking,
        )
