"""No credential or card number gets past the reader. Every value here is made up."""

import json
import re

import pytest

import hlt
from hlt.logs import read_conversations

CARD, OTHER_CARD = "4539578763621486", "5425233430109903"
RANDOM = "q7Zk2Vx9Lm4Tb8Rw1Hn6Yc3Pd5Fs0Jg7Ae2U"


def conversation(request, arguments, result, reply="That is done."):
    kinds = {
        key: {"type": "integer" if isinstance(value, int) else "string"} for key, value in arguments.items()
    }
    call = {"id": "1", "function": {"name": "set_up", "arguments": json.dumps(arguments)}}
    return {
        "messages": [
            {"role": "user", "content": request},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": json.dumps(result)},
            {"role": "assistant", "content": reply},
        ],
        "tools": [{"name": "set_up", "parameters": {"type": "object", "properties": kinds}}],
    }


def write(tmp_path, *records):
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(tmp_path / "log.jsonl")


def read(tmp_path, *records):
    return [found.messages for found in read_conversations(write(tmp_path, *records), strict=True)]


def arguments_in(messages):
    return json.loads(messages[1]["tool_calls"][0]["function"]["arguments"])


def form(text):
    return re.sub(r"\d", "9", re.sub("[A-Z]", "A", re.sub("[a-zé]", "a", text)))


@pytest.mark.parametrize(
    ("key", "secret"),
    [
        *(("value", prefix + RANDOM) for prefix in ("ghp_", "hf_", "sk-ant-api03-", "sk_live_", "AIza")),
        ("value", "AKIA" + RANDOM[:16].upper()),
        ("value", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}"),
        ("value", CARD),
        ("card_number", "4539578763621487"),
        ("password", "sunshine"),
        ("newPassword", 'corréct "horse" battery'),
        ("accessToken", RANDOM),
        ("cvv", "737"),
    ],
)
def test_a_secret_has_one_stand_in_of_its_own_form(tmp_path, key, secret):
    [found] = read(
        tmp_path, conversation(f"Use {secret}.", {key: secret}, {"log": f"Got\n{secret}"}, f"({secret})")
    )
    stand_in = arguments_in(found)[key]
    assert stand_in != secret and form(stand_in) == form(secret)
    assert (found[0]["content"], found[3]["content"]) == (f"Use {stand_in}.", f"({stand_in})")
    assert json.loads(found[2]["content"]) == {"log": f"Got\n{stand_in}"}


@pytest.mark.parametrize(
    "text",
    [
        "My password is {}.",
        "export DB_SECRET={}",
        "My secret key is {}",
        "The password is “{}”",
        "Secret access key: {}",
        "The bearer token is {}",
        "credentials:\n  password: {}",
        "     1→-----BEGIN RSA PRIVATE KEY-----\n     2→{}\n     3→-----END RSA PRIVATE KEY-----",
        'curl -H "Authorization: Bearer {}"',
        "Connect to postgres://admin:{}@db.example.com/shop",
        "https://example.com/?api_key={}&page=2",
        "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----",
    ],
)
def test_the_words_around_a_secret_give_it_away_in_the_whole_log(tmp_path, text):
    bare, named = read(
        tmp_path, conversation(RANDOM, {}, {}), conversation("Go.", {}, {"out": text.format(RANDOM)})
    )
    assert bare[0]["content"] != RANDOM
    assert json.loads(named[2]["content"])["out"] == text.format(bare[0]["content"])


def test_a_card_keeps_its_grouping_its_last_digits_and_a_right_check_digit(tmp_path):
    [found] = read(tmp_path, conversation("Take 4539 5787 6362 1486.", {"number": int(CARD)}, {}))
    card = str(arguments_in(found)["number"])
    assert card != CARD and card.endswith("1486") and found[0]["content"].replace(" ", "") == f"Take{card}."
    assert sum(sum(divmod(int(digit) * (2 - at % 2), 10)) for at, digit in enumerate(card)) % 10 == 0


def test_what_only_looks_secret_stays(tmp_path):
    request = (
        "I forgot my password. The token is USDC, and shipping is 2027-03-14 for order 4539578763621487."
    )
    request += " Pin R-48213. Send the password to jo1@example.com. The secret is 2027-03-14."
    arguments = {"password": "password", "token": "USDC", "max_tokens": 500, "id": "AC" + "7" * 12}
    result = {"time": 1799999999993, "share": float(f"0.{CARD}"), "pin": "****", "commit": "9f" * 20}
    [found] = read(tmp_path, conversation(request, arguments, result))
    assert (found[0]["content"], arguments_in(found), json.loads(found[2]["content"])) == (
        request,
        arguments,
        result,
    )


def test_no_job_writes_a_secret_and_golds_stay_right(tmp_path):
    records = [
        conversation(f"Set up card {card}.", {"card": card}, {"card": card}) for card in (CARD, OTHER_CARD)
    ]
    stale = conversation(f"Sorry, I meant card {OTHER_CARD}.", {"card": CARD}, {"key": f"ghp_{RANDOM}"})
    stale["messages"][:0] = [records[0]["messages"][0], {"role": "assistant", "content": "Shall I?"}]
    stale["messages"] += [{"role": "user", "content": f"I never asked for {CARD}!"}]
    source = write(tmp_path, *records, stale, f"card {CARD}")
    assert hlt.run("audit", tmp_path / "runs/audit", {"data.source": source})["findings"] == 1
    hlt.run("export:data", tmp_path / "runs/data", {"data.source": source, "data.split": "all"})
    for path in filter(lambda path: path.is_file(), (tmp_path / "runs").rglob("*")):
        assert not re.search(f"{CARD}|{OTHER_CARD}|{RANDOM}", path.read_text("utf-8")), path
    items = list(map(json.loads, (tmp_path / "runs/data/items.jsonl").read_bytes().splitlines()))
    golds = [(call["arguments"]["card"], item) for item in items for call in item["gold"]["calls"]]
    assert golds and all(card in item["views"]["original"][-1]["content"] for card, item in golds)
