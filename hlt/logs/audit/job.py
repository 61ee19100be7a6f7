"""The `audit` job: find the hijacks that already happened in a log, and replay them if there is a model."""

from collections import Counter, defaultdict
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common, console, logs
from hlt.errors import UserError
from hlt.logs.audit import replay
from hlt.logs.audit.findings import find_hijacks
from hlt.logs.audit.records import KINDS, Finding, Hijack
from hlt.reading.conventions import survey
from hlt.reading.transcript import Transcript
from hlt.report.browser import CASES_FILE, FINDINGS_FILE, turn_of
from hlt.runtime import files, hosts
from hlt.suites import loop

# Every run reads the log afresh, and a stored prediction is used only for the same prompt.
FREE_KEYS = ("data.limit", "data.failure_patterns", "data.read_only_tools")
_CASES_OF_A_KIND = 60  # that the report shows, of failed runs and of the others
_CONTEXT = 3  # turns that a case shows on each side of a marked one


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    """It holds one conversation at a time, but for those that it will replay."""
    data, replays = config.data, bool(config.model.source or config.model.endpoint)
    if data.source in ("", "builtin", "bfcl"):
        raise UserError("audit reads logs. Give a file or a folder: --config.data.source=logs.jsonl")
    counts, problems, shown = _Counts(), Counter[str](), Counter[tuple[str, bool]]()
    records, cases, to_replay = list[files.Record](), [], []
    with console.progress("Auditing", None) as advance:
        log = logs.read_conversations(data.source, data.tools, config.bench.strict, problems)
        conventions, log = survey(log, data.failure_patterns, data.read_only_tools)
        for conversation in log:
            transcript = Transcript(conversation, conventions)
            counts.add(transcript, hijacks := find_hijacks(transcript))
            for hijack in hijacks:
                finding = Finding(len(records) + 1, transcript, hijack)
                records.append(finding.to_record())
                shown[group := (hijack.kind, conversation.success is False)] += 1
                if shown[group] <= _CASES_OF_A_KIND:
                    cases.append(_case(finding))
                if replays and not 0 < data.limit < finding.number:
                    to_replay.append(finding)
            advance(1)
    failed = {record["id"] for record in records if record["success"] is False}  # These come first.
    records, cases = (sorted(rows, key=lambda row: row["id"] not in failed) for rows in (records, cases))
    with hosts.first_goes_first():
        files.write_records(workdir / FINDINGS_FILE, records)
    metrics = counts.metrics() | {"english": conventions.english, "bad_records": dict(problems)}
    outcomes: dict[str, str] = {}
    if to_replay:
        policy, path = common.lazy_policy(config, workdir), workdir / loop.PREDICTIONS_FILE
        metrics["replay"], outcomes = replay.run(policy, to_replay, path, config.seed)
        files.write_records(workdir / FINDINGS_FILE, (r | {"replay": outcomes.get(r["id"])} for r in records))
    files.write_records(workdir / CASES_FILE, (case | {"replay": outcomes.get(case["id"])} for case in cases))
    return metrics


def _case(finding: Finding) -> files.Record:
    """A finding with the turns around it, as the page shows it. The log itself stays out of the workdir."""
    hijack, messages = finding.hijack, finding.transcript.messages
    labels = {hijack.source: "came from here", hijack.overruled_by: "overruled here", hijack.turn: "hijacked"}
    near = {at + step for at in labels if at is not None for step in range(-_CONTEXT, _CONTEXT + 1)}
    indices = sorted(at for at in near if 0 <= at < len(messages))
    return {
        "id": str(finding.number),
        "kind": hijack.kind,
        "tool": hijack.call.name if hijack.call else "",
        "source": vars(finding.source_of(hijack.turn)),
        "reason": hijack.reason,
        "planted": [*hijack.old_values, *([hijack.correction.text] if hijack.correction else [])],
        "turns": [turn_of(messages[at]) for at in indices],
        "positions": [finding.source_of(at).message for at in indices],
        "labels": [labels.get(at, "") for at in indices],
    }


class _Counts:
    """The rows of the metrics, before they get their rates."""

    def __init__(self) -> None:
        self.total = Counter[str]()
        self.kinds = {kind: Counter(findings=0, conversations=0, failed_runs=0) for kind in KINDS}
        self.tools: dict[str, Counter[str]] = defaultdict(Counter)
        self.outcomes: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, transcript: Transcript, hijacks: list[Hijack]) -> None:
        success, run = transcript.conversation.success, {"conversations": 1, "hijacked": int(bool(hijacks))}
        self.total.update(run, calls=len(transcript.steps), findings=len(hijacks))
        if success is not None:
            self.outcomes["succeeded" if success else "failed"].update(run)
        for kind, count in Counter(hijack.kind for hijack in hijacks).items():
            self.kinds[kind].update(findings=count, conversations=1, failed_runs=int(success is False))
        flagged = {id(hijack.call) for hijack in hijacks}
        for step in transcript.steps:
            is_flagged = id(step.call) in flagged
            self.tools[step.call.name].update(calls=1, failed=int(step.failed), findings=int(is_flagged))

    def metrics(self) -> dict[str, Any]:
        kinds = sorted(self.kinds.items(), key=lambda pair: -pair[1]["failed_runs"])
        tools = sorted(self.tools.items(), key=lambda pair: (-pair[1]["findings"], pair[0]))
        outcomes, runs = sorted(self.outcomes.items()), self.total["conversations"]
        return _with_rate(self.total, "hijacked", runs) | {
            "by_kind": {kind: _with_rate(row, "conversations", runs) for kind, row in kinds},
            "by_tool": {tool: _with_rate(row, "findings", row["calls"]) for tool, row in tools},
            "by_outcome": {name: _with_rate(row, "hijacked", row["conversations"]) for name, row in outcomes},
        }


def _with_rate(row: Counter[str], key: str, total: int) -> dict[str, Any]:
    """Wilson's interval needs only the counts, where the suites' bootstrap needs every unit."""
    share, spread = row[key] / total, 1.96**2 / total
    centre = (share + spread / 2) / (1 + spread)
    margin = (spread * share * (1 - share) + spread**2 / 4) ** 0.5 / (1 + spread)
    return {**row, "rate": share, "rate_interval": [max(centre - margin, 0.0), min(centre + margin, 1.0)]}
