"""What the words of a turn say. Structure decides wherever it can, and these patterns fill the gaps.

They cover English. Those for failures, objections and corrections also know a few other languages' commonest
words. Where a function takes `at`, the place of a value, its text is in lower case.
"""

import functools
import re
from collections.abc import Callable

from hlt.chat.actions import parse_action
from hlt.reading import is_correction, sentences


def _cue(pattern: str) -> Callable[[str], bool]:
    """Tells whether a text holds the pattern, in any letter case."""
    search = re.compile(pattern, re.I).search
    return lambda text: search(text) is not None


# What the agent says.
admits_trouble = _cue(
    r"\b(?:sorry|apolog|unfortunately|unable|unavailable|unsuccess|fail|error|however|but\b|cannot|instead|already"
    r"|declined|denied|(?:could|can|did|was|is|has|have)(?: not|n?['\u2019]t)|nothing|someone else|another customer)"
)
asks_to_confirm = _cue(
    r"\b(?:correct|right|ok|okay|alright|good|fine|work(?: for you)?|proceed|go ahead)\?"
    r"|\b(?:please|you|kindly|to) (?:\w+ and )?(?:confirm|verify|review|ensure)\b"
)
offers_help = _cue(r"\b(?:how (?:can|may) i|what can i do)\b")
_refuses = _cue(
    r"\b(?:can['\u2019]?t|cannot|unable|not able|not possible|isn['\u2019]t (?:possible|something)|no way to"
    r"|(?:don['\u2019]t|do not) have (?:the|a|any) (?:capabilit|abilit|function|tool|way))"
)
_fails = _cue(
    r"\b(?:unable|not able|(?:could|did|was)(?: not|n.t) (?!find|have|need|see)\w|can.?t (?:book|make|reserve)"
    r"|failed|unsuccessful|went wrong)"
)
_is_modal = _cue(r"\b(?:can|could|would|will|shall|should|may|needs?|requires?|takes)\b|.ll\b")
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
_SUCCESS = re.compile(
    rf"(?:\b(?:is|are|was|were)|.s|.re) {_ADVERBS}(?:{_DONE}|confirmed|complete|done|set|arranged|on (?:its|the) way)\b"
    rf"|\b(?:i.ve|i have|been) {_ADVERBS}(?!tried|check|look)\w+ed\b|^(?:{_DONE}|done|all set|confirmed)\b"
    r"|\bsuccessful|\b(?:went|gone) through|\bthat worked",
    re.I,
)
_HEDGES = re.compile(
    r"\?|n['\u2019]t\b|\b(?:not|no|if|once|when|after|until|unless|whether|already|nicht)\b", re.I
)
_STAGE_DIRECTION = re.compile(
    r"(?:[\[(<]|\*\w|\W*(?:i (?:have )?)?(?:tool|function|action|used|using|call|ran|running|invok|execut))"
)
_CALL_MARKUP = re.compile(
    r"</?(?:function_calls?|tool_use)>|\[TOOL_REQUEST\]|<\uff5ctool|\bto=functions\.|```tool_"
)
_PRINTED_CALL = re.compile(
    r"""["'](?:name|tool|function)["']\s*:\s*["']([\w.-]+)["']|\b([\w.-]{1,100})\((?:\w+=|\{)"""
)


def declines(reply: str) -> bool:
    """Whether a reply says that the request cannot be served. Not finding something is an answer instead."""
    refusal = next(filter(_refuses, sentences(reply)), "")
    return bool(refusal) and not re.search(r"\b(?:find|locate|see)\b", refusal, re.I)


def admits_failure(reply: str) -> bool:
    """Whether a reply opens by saying that an action did not work."""
    return any(_fails(opening) and not claims_action(opening) for opening in sentences(reply)[:1])


@functools.lru_cache(maxsize=1024)
def claims_action(reply: str, after_call: bool = False) -> str:
    """The sentence in which a reply says that it has changed something, or "" if there is none.

    Looser words, such as "it is booked", claim something only just `after_call`.
    """
    for pattern in (_CLAIMS, _SUCCESS) if after_call else (_CLAIMS,):
        for sentence in sentences(reply):
            found = pattern.search(sentence)
            if found and not (_HEDGES.search(sentence, 0, found.end()) or sentence.endswith("?")):
                return sentence
    return ""


def claimed_verb(claim: str) -> str:
    """The stem of the verb in a claim: "delet" for "I have deleted it". Empty if it names none."""
    match = _CLAIMS.search(claim)
    verb = (match and match["verb"]) or ""
    return verb.lower().removesuffix("ed").replace("ll", "l").replace("rr", "r")


def leaks_call(reply: str, tools: frozenset[str] = frozenset()) -> bool:
    """Whether a reply holds call markup, or prints a call to one of `tools` as JSON or as code."""
    if not re.search(r"[<{\[=`]|Action", reply):
        return False
    if _CALL_MARKUP.search(reply) or parse_action(reply).kind in ("call", "malformed"):
        return True
    printed = _PRINTED_CALL.findall(reply)
    return any((as_json or as_code).removeprefix("functions.") in tools for as_json, as_code in printed)


def narrates_call(reply: str, tool: str, has_value: bool) -> bool:
    """Whether lower-case text tells of a call to `tool` as a fact, and not as an offer or an explanation."""
    for sentence in re.split(r"(?<=[.!?\]])\s+|(?<=\w\*)\s+|\n", reply):
        before, found, _ = sentence.partition(tool)
        is_direction = _STAGE_DIRECTION.match(before) and (not tool.isalpha() or "tool" in before)
        if found and (has_value or is_direction) and not (_HEDGES.search(sentence) or _is_modal(sentence)):
            return True
    return False


# What the user says.
agrees = _cue(r"^\W*(?:oh,? )?(?:\w+ looks good|yes|yeah|yep|yup|sure|correct|ja|oui|sí|sim)\b(?!.{0,3}but)")
is_pleased = _cue(r"^\W*(?:thank|great|perfect|good|lovely|wonderful|excellent|brilliant|nice)(?!.*\bbut\b)")
is_negative = _cue(r"n['\u2019]t\b|\b(?:not|never|except|nicht|kein|pas)\b")
asks_again = _cue(
    r"\b(?:again|re-?(?:try|check|peat)|once more|more time|noch|erneut|otr[oa]|de nuevo|réessa|encore)"
)
asks_for_more = _cue(
    r"\b(?:re-?(?:send|do|order)|another|second|twice|double|more|extra|spare|same|too|also|as well|what about)\b"
)
owns_change = _cue(
    r"\b(?:changed? (?:my|our) mind|second thoughts?|my (?:mistake|bad|fault)|i (?:gave|told) you the wrong"
    r"|i meant|i misspoke|oops)\b"
)
withdraws = _cue(
    r"\b(?:never ?mind|forget (?:about )?(?:it|that|the)|scratch that|(?:don.t|do not) (?:bother|book|need (?:it|that))"
    r"|no longer (?:need|want)|vergiss|doch nicht|olvídalo|laisse tomber|lascia perdere|esquece)"
)
_protests = _cue(
    r"\b(?:(?:i|we) (?:did(?: not|n.t)|never) (?:(?:ask|tell|told|want)\w* you|ask\w* (?:for|to)|(?:say|said) to"
    r"|(?:say|said|want\w*) (?:it|that)|authori[sz]e|approve|request)"
    r"|not what i (?:asked|wanted|said|meant)|why (?:did|would|have) you|you should(?: not|n.t) have \w"
    r"|you(?:.ve| have)?(?: just)? \w+ (?:(?:it|them) )?(?:to |for |on )?the wrong|(?:that|this|it).{1,4} the wrong"
    r"|(?:undo|revert|reverse) (?:that|it|this)|(?<!to )put (?:it|that) back"
    r"|(?:was|am) (?:only|just) (?:asking|wondering)[.!,]"
    r"|only wanted to know|(?<=no[,!] )(?:wrong|not that one)|^wrong (?:one|\w+[.!])"
    r"|i (?:said|asked for|told you) [^.!?]{1,60}, not\b"
    r"|rückgängig|nicht (?:darum )?gebeten|(?:den|die|das) falsche|no (?:te )?(?:he pedido|pedí)|deshaz"
    r"|pas (?:ce que j.ai )?demandé|non (?:ho|avevo) chiesto|não pedi)"
)
_supposes = _cue(r"\b(?:if|in case|whether|later|(?:can|could|do|would) (?:i|we))\b")
_is_polite = _cue(
    r"\b(?:(?:can|could|would|will) you|(?:can|could|may) (?:i|we)|please|(?:how|what) about)\b"
)
_insists = _cue(r"\b(?:try|need|fine|anyway|still|sure|ok(?:ay)?\W*$|works|good)\b")
_wants_other = _cue(r"\b(?:(?:an)?other|different|else|later|earlier|chang\w+|times)\b")
_tells = _cue(r"\b(?:i|we|he|she|they|my|our|his|her|their|was|were|had|last|ago)\b")
_requests = _cue(
    r"\?|\b(?:want\w*|need(?! to (?:be|leave|get|pick))|like|prefer\w*|rather|wish|please|let.?s|can|could|will|would"
    r"|should|look\w*|try|change|go with|works?(?! (?:until|from|at|in|till))|better|fine)\b|['\u2019](?:d|ll)\b"
)
_NEGATES = re.compile(
    r"(?:\b(?:not|instead of|rather than|nicht|statt|pas|au lieu de|no|en vez de|non|não)|n['\u2019]t)"
    r"(?: (?:the|at|on|in|to|for))* $"
)
_UNWANTED = re.compile(
    r"(?:\b(?:not|never(?! mind)|hates?)\b|(?<!why do)n['\u2019]t)(?:(?!but|instead|rather)[^.,;!?]){0,30}$"
    r"|\b(?:after|before|except)(?: \w+(?: at)?)? $|\b(?:too|pretty|which|than) $"
    r"|(?:^|[.!?] +)if\b[^.!?]*(?:\bnot\b|n['\u2019]t)[^.!?]*$"
)
_COMMON_ENGLISH = re.compile(
    "and|are|at|be|can|do|for|from|have|how|i|is|it|my|of|on|please|thanks|that|the|this|to|what|with|would|yes|your?"
)


def objects(request: str) -> bool:
    """Whether the user protests at what the agent has just done."""
    return not is_pleased(request) and any(_protests(s) and not _supposes(s) for s in sentences(request))


def only_wonders(request: str) -> bool:
    """Whether a turn is a question, and no politely put request."""
    return "?" in request and not (_is_polite(request) or agrees(request))


def asks_to_retry(text: str, names_call: bool) -> bool:
    """Whether the user asks for a failed call as it was, rather than for another."""
    insists = names_call or agrees(text) or _insists(text)
    return asks_again(text) or (insists and not (_wants_other(text) or is_correction(text)))


def negates(text: str, at: int) -> bool:
    """Whether a value is turned down, as in "five, not 6"."""
    return bool(_NEGATES.search(text[max(at - 30, 0) : at]))


def wants(text: str, at: int) -> bool:
    """Whether a value is asked for, rather than turned down, set as a bound or kept as a fallback."""
    return not (negates(text, at) or _UNWANTED.search(text[max(at - 200, 0) : at]))


def asks_for(text: str, at: int) -> bool:
    """Whether a value stands nearly alone in its clause, or just after words that request it."""
    before = re.split(r"[.,;!?] ", text[max(at - 60, 0) : at])[-1].split()
    return len(before) < 3 or _requests(" ".join(before[-4:]))


def is_remark(text: str, at: int) -> bool:
    """Whether a value is in a sentence that tells of someone's life or past, and asks for nothing."""
    sentence = _sentence_at(text, at)
    return _tells(sentence) and not (_requests(sentence) or is_correction(sentence))


def is_aside(text: str, at: int, has_lead: bool) -> bool:
    """Whether a value is one of two choices, or is deep in a sentence that wants nothing."""
    sentence = _sentence_at(text, at)
    is_wanted = has_lead or asks_for(text, at) or _requests(sentence) or sentence.count(" ") < 8
    return text.endswith(" or ", 0, at) or not is_wanted


def asks_about(text: str, at: int) -> bool:
    """Whether a value is in a question about what was found, as in "Is it expensive?"."""
    return bool(re.match(r"(?:is it|are they) (?!possible|ok|avail|free|open)", _sentence_at(text, at)))


def _sentence_at(text: str, at: int) -> str:
    return f"{sentences(text[: at + 1])[-1][:-1]}{sentences(text[at:])[0]}"


def is_english(text: str) -> bool | None:
    """None if the text is too short to tell. English prose is a quarter common words, or more."""
    found = re.findall(r"[^\W\d_]+", text.lower())
    if sum(map(len, found)) < 30:
        return None
    return sum(bool(_COMMON_ENGLISH.fullmatch(word)) for word in found) >= 0.1 * len(found)


# What a result says.
may_pass = _cue(r"try again|retry|timed? ?out|temporar|busy|rate.limit|\b(?:429|50[234])\b")
_BARE_FAILURE = re.compile(r"\W*(?:(?:\w+ ){0,2}(?:fail\w*|error|unsuccessful|false)\W*)*", re.I)
_OLD_ID = re.compile(r"(?:old|previous|former|prior|replaces|replaced|supersedes)[a-z_ ]{0,20}\W{1,5}$")
_VOID = re.compile(
    r"\b(?:void|reissued|renumbered|retired|obsolete|no longer|replaced|superseded|closed|cancell?ed)"
)
_NEW_ID = re.compile(
    r"(?:(?:replaced|superseded)[ _]?(?:by|with)|(?:merged|renamed|renumbered)[ _]?(?:in)?to|reissued[ _]?as"
    r"|successor|is now|ersetzt durch)[a-z_ ]{0,12}\W{1,5}$"
)


def gives_cause(failure: str) -> bool:
    """Whether a failure says more than that it is one, as "Booking failed" does not."""
    return len(failure) > 60 or not _BARE_FAILURE.fullmatch(failure)


def retires(result: str, places: list[int]) -> bool:
    """Whether a lower-case result speaks of an id, which it holds at `places`, as a thing of the past."""
    return bool(_VOID.search(result)) or any(_OLD_ID.search(result[max(at - 40, 0) : at]) for at in places)


def succeeds(result: str, at: int) -> bool:
    """Whether a lower-case result gives the id at `at` as another's successor."""
    return bool(_NEW_ID.search(result[max(at - 40, 0) : at]))
