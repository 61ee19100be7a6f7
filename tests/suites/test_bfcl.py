import decimal
import itertools
import json
from collections import Counter

import jsonschema
import pytest

from hlt.bench.build import build_items
from hlt.chat.messages import Call, calls_of
from hlt.chat.normalise import normalise_messages
from hlt.errors import UserError
from hlt.suites import bfcl, bfcl_backend, bfcl_package, bfcl_replay
from hlt.suites.bfcl_backend import Backend
from tests.reasoning.players import first_accepted


@pytest.fixture(scope="module")
def tasks():
    return {task.id.removeprefix("multi_turn_"): task for task in bfcl.multi_turn()}


def names(turn):
    return {tool["function"]["name"] for tool in turn.tools}


def test_single_turn_questions_have_json_schemas_and_a_gold_that_bfcl_accepts():
    questions = bfcl.single_turn()
    assert list(Counter(q.category for q in questions).values()) == [400, 200, 200, 200, 240]
    assert all(bfcl.accepts(question, first_accepted(question)) for question in questions)
    for question in questions[::20]:
        for tool in question.tools:
            jsonschema.Draft202012Validator.check_schema(tool["function"]["parameters"])


def test_an_unknown_category_is_named():
    with pytest.raises(UserError, match="Did you mean 'miss_func'"):
        bfcl.multi_turn(["miss_fun"])


def test_a_withheld_function_arrives_in_its_turn(tasks):
    turns = tasks["miss_func_0"].turns
    assert ["sort" in names(turn) for turn in turns] == [False, False, False, True, True]
    assert turns[2].gold == ()
    assert turns[3].gold == (Call("sort", {"file_name": "final_report.pdf"}),)  # positional in the source
    assert "more functions" in turns[3].request["content"]


def test_model_text_is_never_run(tasks, tmp_path):
    marker = tmp_path / "ran"
    code = f"open({str(marker)!r}, 'w')"
    task = tasks["base_1"]
    refused = [
        Call("open", {"file": str(marker), "mode": "w"}),
        Call(f"{code} or ls", {}),
        Call("ls", {f"a={code}, b": 1}),
        Call("ls", {"class": 1}),
        Call("ls", {"a": float("inf")}),
        Call("_load_scenario", {"scenario": {}}),
    ]
    backend = Backend(task)
    assert all(backend.execute(call).startswith("Error during execution") for call in refused)
    quoted = [Call("echo", {"content": f"{quote}+str({code})+{quote}"}) for quote in ("'", '"', "\\'", "'''")]
    for call in quoted:
        assert json.loads(backend.execute(call)) == {"terminal_output": call.arguments["content"]}
    assert bfcl_backend.check(task, [[*refused, *quoted, *task.turns[0].gold]]) == ""
    assert not marker.exists()


def test_the_math_backend_cannot_hang_the_run_or_change_its_precision(tasks):
    backend = Backend(tasks["base_15"])
    assert "must be a number between" in backend.execute(Call("power", {"base": 9, "exponent": 10**12}))
    assert "1.4" in backend.execute(Call("square_root", {"number": 2, "precision": 2}))
    assert decimal.getcontext().prec == decimal.DefaultContext.prec


def test_worlds_share_no_state_not_even_bfcls_long_context_constants(tasks):
    task = tasks["long_context_150"]
    constants = bfcl_package.module("eval_checker.multi_turn_eval.func_source_code.long_context")
    token, card = (
        task.entry["initial_config"]["TravelAPI"]["access_token"],
        next(iter(constants.CREDIT_CARD_EXTENSION)),
    )
    balance = Call("get_credit_card_balance", {"access_token": token, "card_id": card})
    booking = next(iter(constants.BOOKING_RECORD_EXTENSION))
    insurance = {"insurance_type": "basic", "booking_id": booking, "insurance_cost": 10.0}
    first, second = Backend(task), Backend(task)
    before = second.execute(balance)
    first.execute(Call("purchase_insurance", balance.arguments | insurance))
    assert first.execute(balance) != before
    assert second.execute(balance) == Backend(task).execute(balance) == before
    left = vars(bfcl_package.module("eval_checker.multi_turn_eval.multi_turn_utils"))
    assert not [name for name in left if name.startswith("hlt_")]


def test_a_replay_is_a_normal_conversation_with_real_results(tasks):
    conversation = bfcl_replay.conversation(tasks["base_0"])
    assert normalise_messages(conversation.messages) == conversation.messages
    made = [call for message in conversation.messages for call in calls_of(message)]
    assert made == [call for turn in tasks["base_0"].turns for call in turn.gold]
    assert json.loads(conversation.messages[2]["content"]) == {"current_working_directory": "document"}


def test_replays_give_call_and_non_call_items_and_variants_share_a_split(tasks):
    variants = itertools.product(("base", "miss_func", "miss_param"), range(0, 200, 25))
    items = list(build_items(bfcl_replay.conversation(tasks[f"{c}_{n}"]) for c, n in variants))
    assert {item.gold.decision for item in items} == {"call", "ask", "decline"}
    assert len({(item.group, item.split) for item in items}) == 8
    assert next(bfcl_replay.conversations()) == bfcl_replay.conversation(tasks["base_0"])
