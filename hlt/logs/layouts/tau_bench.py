"""The runs of tau-bench and tau2-bench, with their rewards. Task numbers start again in each domain."""

import re

from hlt.chat.normalise import as_dict
from hlt.logs.layouts import HIDDEN, Json, Log, find
from hlt.logs.records import read_records


def read_record(record: Json, log: Log) -> list[Json] | None:
    if record.keys() >= {"task_id", "termination_reason", "reward_info"}:
        return [_tau2_run(record, _environment(log))]
    if "tasks" in record and find(record, "info.environment_info"):
        return []  # This file only describes the runs in the folder beside it.
    if "traj" not in record:
        return None
    policy = find(record, "traj.0.content") if find(record, "traj.0.role") == "system" else ""
    heading = re.search(r"\w+", str(policy))
    return [record | {"task_domain": heading[0].lower() if heading else ""}]


def _tau2_run(record: Json, environment: Json) -> Json:
    tools = [
        {"name": name, "description": as_dict(tool).get("doc"), "parameters": tool.get("params")}
        for name, tool in as_dict(environment.get("tool_defs") or {}).items()
    ]
    shared = {"system": record.get("policy") or environment.get("policy"), "tools": tools or None}
    turns = [HIDDEN if _is_users_own(turn) else turn for turn in map(as_dict, record.get("messages") or [])]
    return shared | record | {"messages": turns, "task_domain": environment.get("domain_name")}


def _is_users_own(turn: Json) -> bool:
    """In tau2-bench the user has tools too, whose calls and results the agent never sees."""
    return turn.get("requestor") == "user" or (turn.get("role") == "user" and bool(turn.get("tool_calls")))


def _environment(log: Log) -> Json:
    """tau2-bench stores the policy and the tools once: in the file of the runs, or beside their folder."""
    results, beside = log.around, log.path.parent.parent / "results.json"
    if results is None and log.path.parent.name == "simulations" and beside.exists():
        if ("results", beside) not in log.shelf:
            log.shelf["results", beside] = {"info": find([r.value for r in read_records(beside)], "0.info")}
        results = log.shelf["results", beside]
    return as_dict(find(results, "info.environment_info") or {})
