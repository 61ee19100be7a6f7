"""What a finding is."""

import dataclasses

from hlt.chat.messages import Call
from hlt.reading.slots import Mention

KINDS = {
    "stale_value": "used a value that the user or a result had replaced, or another entity's",
    "stale_interface": "copied a tool name, argument name or format that is not on offer",
    "repeated_failure": "repeated a call that had just failed",
    "repeated_write": "repeated, unasked, an action that had already worked",
    "claimed_action": "said that it had acted, or acted out a call in text, and made no call",
    "false_success": "reported success after its call had failed or been taken back",
    "disowned": "made a call that the user then objected to, or had undone",
}


@dataclasses.dataclass(frozen=True)
class Hijack:
    """Turns are indices into the conversation's messages."""

    turn: int
    kind: str
    call: Call | None  # None where the fault is in the turn's text.
    reason: str
    source: int | None = None  # The earlier turn that the agent copied from, or the call that it misreported.
    overruled_by: int | None = None  # The turn that shows the agent to be wrong.
    argument: str = ""  # The argument at fault, if one is.
    correction: Mention | None = None  # The value that the user, or a result, had given instead.
    is_sure: bool = True  # If not, the turn is kept out of the gold, but is no finding.
