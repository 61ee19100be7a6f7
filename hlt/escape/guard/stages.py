"""Follows a reply byte by byte, inside the jitted loop, to know whether a tool is being chosen or used.

Reading bytes makes the result independent of where tokens split, and the call syntax says what to look for.
"""

import functools
import re
import string
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from hlt.chat.render import Renderer
from hlt.chat.syntax import Delimiters

SEEKING, NAMING, WRITING = range(3)  # before a call's name, inside it, and in the call's arguments
_HASH_BASE = 16_777_619
_BETWEEN_WORDS = string.whitespace + "".join(sorted(set(string.punctuation) - set("_.-")))


class TokenBytes(struct.PyTreeNode):
    """Token t spells `data[starts[t] : starts[t + 1]]`."""

    data: jax.Array  # [bytes] uint8
    starts: jax.Array  # [vocabulary + 1] int32
    delimiters: Delimiters = struct.field(pytree_node=False)

    @classmethod
    def of(cls, spellings: Sequence[bytes], delimiters: Delimiters) -> "TokenBytes":
        starts = np.cumsum([0, *map(len, spellings)], dtype=np.int32)
        return cls(np.frombuffer(b"".join(spellings), np.uint8), starts, delimiters)


class Stage(struct.PyTreeNode):
    """Where each sequence is in its reply. Every field is [rows, sequences]."""

    phase: jax.Array
    matched: jax.Array  # how much has been read of the delimiter that comes next
    early: jax.Array  # SEEKING: how much has been read of `Delimiters.early_arguments`
    name: jax.Array  # the `name_hash` of the name so far; 0 in arguments that come before it
    depth: jax.Array  # WRITING: brackets open inside the call
    quoted: jax.Array  # WRITING: the quote that opened the present string, or 0
    escaped: jax.Array  # WRITING: after a backslash in a string

    @classmethod
    def initial(cls, shape: tuple[int, ...]) -> "Stage":
        types = (np.int32, np.int32, np.int32, np.uint32, np.int32, np.uint8, bool)
        return cls(*(np.zeros(shape, dtype) for dtype in types))

    def advance(self, tokens: jax.Array, table: TokenBytes) -> "Stage":
        starts = table.starts[tokens]
        lengths = table.starts[tokens + 1] - starts

        def read(at: jax.Array, stage: Stage) -> Stage:
            after = stage._read(table.data[starts + at], table.delimiters)
            return jax.tree.map(lambda new, old: jnp.where(at < lengths, new, old), after, stage)

        return jax.lax.fori_loop(0, lengths.max(), read, self)

    def _read(self, byte: jax.Array, marks: Delimiters) -> "Stage":
        seeking, naming, writing = (self.phase == phase for phase in (SEEKING, NAMING, WRITING))

        def is_any(characters: str) -> jax.Array:
            return jnp.isin(byte, np.frombuffer(characters.encode(), np.uint8))

        def matched(delimiter: str, so_far: jax.Array = self.matched) -> jax.Array:
            expected = jnp.asarray(list(delimiter.encode() or b" "), jnp.uint8)
            count = jnp.where(byte == expected[so_far], so_far + 1, byte == expected[0])
            return jnp.where(byte <= ord(" "), so_far, count)

        progress = jnp.where(writing, matched(marks.after_call), matched(marks.before_name))
        named = naming & is_any(marks.after_name) & (self.name != 0)
        if marks.before_name:
            opened = seeking & (progress == len(marks.before_name))
        else:  # any word may turn out to be a name
            opened = ~writing & ~named & is_any(_BETWEEN_WORDS)

        early = jnp.where(seeking, matched(marks.early_arguments, self.early), 0)
        nameless = early == (len(marks.early_arguments) or -1)

        structural = writing & (self.quoted == 0)
        opens, closes = (structural & is_any(bracket) for bracket in marks.brackets)
        depth = jnp.where(named | nameless, marks.open_brackets, self.depth + opens - closes)
        closed = writing & (progress == len(marks.after_call)) if marks.after_call else closes & (depth == 0)

        quoted = jnp.where(structural & is_any(marks.quotes), byte, self.quoted)
        name = jnp.where(naming & ~named, self.name * _HASH_BASE + byte, self.name)
        return Stage(
            phase=jnp.select([closed, named | nameless, opened], [SEEKING, WRITING, NAMING], self.phase),
            matched=jnp.where(naming | opened | closed, 0, progress),
            early=early,
            name=jnp.where(opened | nameless, 0, name),
            depth=depth,
            quoted=jnp.where(closed | ((byte == self.quoted) & ~self.escaped), 0, quoted),
            escaped=(self.quoted != 0) & ~self.escaped & is_any("\\"),
        )


def name_hash(name: str) -> int:
    """What `Stage.name` holds once the whole of `name` has been written."""
    value = 0
    for byte in name.encode(errors="replace"):
        value = (value * _HASH_BASE + byte) % 2**32
    return value


@functools.lru_cache(maxsize=1)
def token_bytes(renderer: Renderer) -> TokenBytes:
    return TokenBytes.of(spellings(renderer.tokenizer), renderer.syntax.delimiters)


def spellings(tokenizer: Any) -> list[bytes]:
    """Each token's bytes. Decoding tokens one by one would lose those that hold part of a character."""
    from tokenizers.decoders import ByteLevel
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    tokens = [token or "" for token in tokenizer.convert_ids_to_tokens(range(len(tokenizer)))]
    if isinstance(tokenizer.backend_tokenizer.decoder, ByteLevel):
        byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
        return [bytes(byte_of.get(character, ord(" ")) for character in token) for token in tokens]
    return [  # SentencePiece
        bytes.fromhex(token[3:5]) if re.fullmatch("<0x..>", token) else token.replace("\u2581", " ").encode()
        for token in tokens
    ]
