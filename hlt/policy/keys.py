"""An endpoint's key: which server gets it, and how it is kept out of all that is written."""

import hashlib
import json
import os
import re
from urllib.parse import urlsplit

from hlt.errors import UserError

_VARIABLE = re.compile(r"[A-Z][A-Z0-9]{0,14}(?:_[A-Z0-9]{1,15})*")  # Keys are longer, or in mixed case.
_SHORTEST_SECRET = 16  # a shorter key is a placeholder such as "EMPTY", which a model may well write


def check(endpoint: str, api_key_env: str) -> None:
    """Neither value is quoted: either may be a key that was put in the wrong place."""
    if endpoint and not _is_plain_url(endpoint):
        raise UserError(
            "model.endpoint must be a base URL such as http://127.0.0.1:8000/v1, with no password or "
            "query. Put a key in the environment variable that model.api_key_env names."
        )
    if api_key_env and api_key_env not in os.environ and not _VARIABLE.fullmatch(api_key_env):
        raise UserError("model.api_key_env must be the name of an environment variable, not the key itself.")


def is_openai(endpoint: str) -> bool:
    parts = urlsplit(endpoint)
    return parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com")


def key_for(endpoint: str, api_key_env: str) -> str:
    """OpenAI's key goes to another server only if the user names its variable."""
    variable = api_key_env or ("OPENAI_API_KEY" if is_openai(endpoint) else "")
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"${variable} holds characters that no key has. Set it again.")
    return key


def withheld_headers(endpoint: str) -> list[str]:
    """Those that OpenAI's client fills in from the environment, unless the server is OpenAI's."""
    custom = re.findall(r"^\s*([^:\n]+?)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""), re.MULTILINE)
    names = ["OpenAI-Organization", "OpenAI-Project", *custom]
    return [] if is_openai(endpoint) else [name for name in names if name.lower() != "authorization"]


def redact(text: str, endpoint: str, key: str = "") -> str:
    """`text` without the key, and without any part of the endpoint's path that is long enough to be one."""
    for secret in (key, *urlsplit(endpoint).path.split("/")):
        if len(secret) >= _SHORTEST_SECRET:
            # The digest still tells two paths apart, so that a workdir stays tied to its server.
            stand_in = f"hidden-{hashlib.sha256(secret.encode()).hexdigest()[:6]}"
            for spelling in (secret, json.dumps(secret)[1:-1], secret.replace("/", r"\/")):
                text = text.replace(spelling, stand_in)
    return text


def _is_plain_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_address and url.isprintable() and not re.search(r"[@?#\s]", url)
