"""The `audit` job: find the hijacks that already happened in a log, and replay them if there is a model."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common, console, logs
from hlt.chat.messages import Conversation
from hlt.errors import UserError
from hlt.logs.audit import replay
from hlt.logs.audit.records import FINDINGS_FILE, AuditCounts, Finding, audit
from hlt.reading.conventions import survey
from hlt.report import browser
from hlt.runtime import files, hosts
from hlt.suites import loop, runner

# Every run reads the log afresh, and a stored prediction is used only for the same prompt.
FREE_KEYS = ("data.limit", "data.failure_patterns", "data.read_only_tools")
_CASES_OF_A_KIND = 60  # that the report shows, of failed runs and of the others


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    if config.data.source in ("", "builtin", "bfcl"):
        raise UserError("audit reads logs. Give a file or a folder: --config.data.source=logs.jsonl")
    counts, problems = AuditCounts(), Counter[str]()
    conventions, conversations = survey(
        _conversations(config, problems), config.data.failure_patterns, config.data.read_only_tools
    )
    replays = bool(config.model.source or config.model.endpoint)
    records, cases, to_replay, seen = [], [], [], Counter[tuple[str, bool]]()
    for finding in audit(conversations, conventions, counts):
        records.append(finding.to_record())
        group = finding.hijack.kind, records[-1]["success"] is False
        seen[group] += 1
        if seen[group] <= _CASES_OF_A_KIND:
            cases.append(browser.case_of(finding))
        if replays and not 0 < config.data.limit < finding.number:
            to_replay.append(finding)
    # What went with a failed run comes first.
    failed = {record["id"] for record in records if record["success"] is False}
    records, cases = (sorted(rows, key=lambda row: row["id"] not in failed) for rows in (records, cases))
    with hosts.first_goes_first():
        files.write_records(workdir / FINDINGS_FILE, records)
    metrics = counts.metrics() | {"english": conventions.english, "bad_records": dict(problems)}
    outcomes: dict[str, str] = {}
    if to_replay:
        metrics["replay"], outcomes = _replay(config, workdir, to_replay)
    if hosts.is_first():
        for name, rows in {
            browser.CASES_FILE: cases,
            **({FINDINGS_FILE: records} if outcomes else {}),
        }.items():
            files.write_records(workdir / name, (row | {"replay": outcomes.get(row["id"])} for row in rows))
    return metrics


def _conversations(config: ConfigDict, problems: Counter[str]) -> Iterator[Conversation]:
    with console.progress("Auditing", None) as advance:
        source = logs.read_conversations(config.data.source, config.data.tools, config.bench.strict, problems)
        for conversation in source:
            yield conversation
            advance(1)


def _replay(
    config: ConfigDict, workdir: epath.Path, findings: list[Finding]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The replay's metrics, and its outcome for each finding."""
    cases = [case for finding in findings for case in replay.cases_of(finding, config.seed)]
    policy = common.lazy_policy(config, workdir)
    responses = runner.predict(replay.SUITE, policy, cases, workdir / loop.PREDICTIONS_FILE, "Replaying")
    metrics = runner.evaluate(replay.SUITE, cases, responses).metrics
    return metrics, replay.outcomes(runner.score(replay.SUITE, cases, responses))
