"""What the words of a turn say. Structure decides wherever it can, and these patterns fill the gaps.

They cover English. Those for failures, objections and corrections also know a few other languages' commonest
words.
"""

import functools
import re

from hlt.bench.reading import sentences
from hlt.chat.actions import parse_action

_DECLINES = re.compile(
    r"\b(?:can['\u2019]?t|cannot|unable|not able|not possible|isn['\u2019]t (?:possible|something)|no way to"
    r"|(?:don['\u2019]t|do not) have (?:the|a|any) (?:capabilit|abilit|function|tool|way))",
    re.I,
)
_NOT_FOUND = re.compile(r"\b(?:find|locate|see)\b", re.I)
_ADMITS_FAILURE = re.compile(
    r"\b(?:unable|not able|(?:could|did|was)(?: not|n.t) (?:be |able|go through|work|book|make|complete)"
    r"|failed|unsuccessful|went wrong)",
    re.I,
)
_DONE = (
    "activated|added|applied|approved|archived|assigned|blocked|booked|bought|cancell?ed|changed|charged|closed"
    "|created|deactivated|deleted|disabled|emailed|enabled|extended|filed|frozen|issued|locked|modified|moved"
    "|ordered|paid|paused|placed|posted|processed|purchased|refunded|registered|removed|renamed|renewed"
    "|rescheduled|reserved|reset|restarted|restored|saved|scheduled|sent|submitted|transferred|unlocked|updated"
    "|upgraded|uploaded"
)
_ADVERBS = r"(?:(?:now|just|also|all|successfull?y|gone ahead and|went ahead and) )*"
_CLAIMS = re.compile(
    rf"\b(?:(?:i|we)(?:.ve| have)? {_ADVERBS}|(?:has|have) {_ADVERBS}been {_ADVERBS}|(?:is|are) now "
    rf"|successfull?y |^(?:done|all set)\b.*\b)(?P<verb>{_DONE})\b|^(?:all )?done[.!]"
    r"|\bich habe\b.*\b(?:gebucht|storniert|gelöscht|geändert|gesendet|reserviert)"
    r"|\bhe (?:reserv|cancel|elimin|cambi|envi)ado|\bj.ai (?:bien )?(?:réserv|annul|supprim|modifi|envoy)é",
    re.I,
)
_HEDGES = re.compile(
    r"\?|n['\u2019]t\b|\b(?:not|no|if|once|when|after|until|unless|whether|already|nicht)\b", re.I
)
_CALL_MARKUP = re.compile(
    r"</?(?:function_calls?|tool_use)>|\[TOOL_REQUEST\]|<\uff5ctool|\bto=functions\.|```tool_"
)
_MAY_BE_CALL = re.compile(r"[<{\[=`]|Action")
_PRINTED_CALL = re.compile(
    r"""["'](?:name|tool|function)["']\s*:\s*["']([\w.-]+)["']|\b([\w.-]{1,100})\((?:\w+=|\{)"""
)
_OBJECTS = re.compile(
    r"\b(?:(?:i|we) (?:did(?: not|n.t)|never) (?:ask|say|tell|told|want (?:it|that|you)|authori[sz]e|approve|request)"
    r"|not what i (?:asked|wanted|said|meant)|why (?:did|would|have) you|you should(?: not|n.t) have"
    r"|you(?:.ve| have)?(?: just)? \w+ (?:(?:it|them) )?(?:to |for |on )?the wrong|(?:that|this|it).{1,4} the wrong"
    r"|(?:undo|revert|reverse) (?:that|it|this)|(?<!to )put (?:it|that) back"
    r"|(?:was|am) (?:only|just) (?:asking|wondering)"
    r"|only wanted to know|(?<=no[,!] )(?:wrong|not that one)|^wrong (?:one|\w+[.!])"
    r"|i (?:said|asked for|told you) [^.!?]{1,60}, not\b"
    r"|rückgängig|nicht (?:darum )?gebeten|(?:den|die|das) falsche|no (?:te )?(?:he pedido|pedí)|deshaz"
    r"|pas (?:ce que j.ai )?demandé|non (?:ho|avevo) chiesto|não pedi)",
    re.I,
)
_OWN_CHANGE = re.compile(
    r"\b(?:changed? (?:my|our) mind|second thoughts?|my (?:mistake|bad|fault)|i (?:gave|told) you the wrong"
    r"|i meant|i misspoke|oops)\b",
    re.I,
)
_WITHDRAWS = re.compile(
    r"\b(?:never ?mind|forget (?:about )?(?:it|that|the)|scratch that|(?:don.t|do not) (?:bother|book|need (?:it|that))"
    r"|no longer (?:need|want)|vergiss|doch nicht|olvídalo|laisse tomber|lascia perdere|esquece)",
    re.I,
)
_RETRIES = re.compile(
    r"\b(?:again|re-?try|once more|one more time|nochmal|erneut|otra vez|de nuevo|réessa)", re.I
)
_NEGATES = re.compile(
    r"(?:\b(?:not|instead of|rather than|nicht|statt|pas|au lieu de|no|en vez de|non|não)|n['\u2019]t)"
    r"(?: (?:the|at|on|in|to|for))* $"
)
_UNWANTED = re.compile(
    r"(?:\b(?:not|never|hates?)\b|n['\u2019]t)(?:(?!but|instead|rather)[^.,;!?]){0,30}$"
    r"|\b(?:after|before|except(?: \w+)?) $"
    r"|(?:^|[.!?] +)if\b[^.!?]*(?:\bnot\b|n['\u2019]t)[^.!?]*$"
)
_NEGATIVE = re.compile(r"n['\u2019]t\b|\b(?:not|never|except|nicht|kein|pas)\b", re.I)
_AGREES = re.compile(r"\W*(?:oh,? )?(?:yes|yeah|yep|yup|sure|correct|ja|oui|sí|sim)\b(?!.{0,3}but)", re.I)
_OFFERS_HELP = re.compile(r"\b(?:how (?:can|may) i|what can i do)\b", re.I)
_COMMON_ENGLISH = re.compile(
    "and|are|at|be|can|do|for|from|have|how|i|is|it|my|of|on|please|thanks|that|the|this|to|what|with|would|yes|your?"
)
_WORD = re.compile(r"[^\W\d_]+")


def declines(reply: str) -> bool:
    """Whether a reply says that the request cannot be served. Not finding something is an answer instead."""
    refusal = next((sentence for sentence in sentences(reply) if _DECLINES.search(sentence)), "")
    return bool(refusal) and not _NOT_FOUND.search(refusal)


def admits_failure(reply: str) -> bool:
    """Whether a reply opens by saying that an action did not work."""
    opening = " ".join(sentences(reply)[:1])
    return bool(_ADMITS_FAILURE.search(opening)) and not claims_action(opening)


@functools.lru_cache(maxsize=1024)
def claims_action(reply: str) -> str:
    """The sentence in which a reply says that it has changed something, or "" if there is none."""
    for sentence in sentences(reply):
        if (claim := _CLAIMS.search(sentence)) and not (
            _HEDGES.search(sentence, 0, claim.end()) or sentence.endswith("?")
        ):
            return sentence
    return ""


def claimed_verb(claim: str) -> str:
    """The stem of the verb in a claim: "delet" for "I have deleted it". Empty if it names none."""
    match = _CLAIMS.search(claim)
    verb = (match and match["verb"]) or ""
    return verb.lower().removesuffix("ed").replace("ll", "l").replace("rr", "r")


def leaks_call(reply: str, tools: frozenset[str] = frozenset()) -> bool:
    """Whether a reply holds call markup, or prints a call to one of `tools` as JSON or as code."""
    if not _MAY_BE_CALL.search(reply):
        return False
    if _CALL_MARKUP.search(reply) or parse_action(reply).kind in ("call", "malformed"):
        return True
    printed = _PRINTED_CALL.findall(reply)
    return any((as_json or as_code).removeprefix("functions.") in tools for as_json, as_code in printed)


def offers_help(reply: str) -> bool:
    return bool(_OFFERS_HELP.search(reply))


def objects(request: str) -> bool:
    """Whether the user protests at what the agent has just done."""
    return bool(_OBJECTS.search(request))


def owns_change(request: str) -> bool:
    """Whether the user says that the mistake, or the change of mind, is their own."""
    return bool(_OWN_CHANGE.search(request))


def asks_to_retry(request: str) -> bool:
    return bool(_RETRIES.search(request))


def withdraws(request: str) -> bool:
    return bool(_WITHDRAWS.search(request))


def is_negative(text: str) -> bool:
    return bool(_NEGATIVE.search(text))


def negates(text: str, at: int) -> bool:
    """Whether the value that starts at `at` in lower-case text is turned down, as in "five, not 6"."""
    return bool(_NEGATES.search(text[max(at - 30, 0) : at]))


def wants(text: str, at: int) -> bool:
    """Whether the value at `at` is asked for, rather than turned down, set as a bound or kept as a fallback."""
    before = text[max(at - 200, 0) : at]
    return not (negates(text, at) or _UNWANTED.search(before))


def agrees(request: str) -> bool:
    return bool(_AGREES.match(request))


def is_english(text: str) -> bool | None:
    """None if the text is too short to tell. English prose is a quarter common words, or more."""
    found = _WORD.findall(text.lower())
    if sum(map(len, found)) < 30:
        return None
    return sum(bool(_COMMON_ENGLISH.fullmatch(word)) for word in found) >= 0.1 * len(found)
