"""Telling a question from a statement. A search query has no question mark, and a note often has no subject."""

from itertools import takewhile

from clinsim.clinical.lexicon import CLINICAL, TERM, Item
from clinsim.clinical.terms import Segment


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


_BE = _words("is are was were am isn't aren't wasn't weren't")
_HAVE = _words("has have had hasn't haven't")
_DO = _words("do does did don't doesn't didn't")
_MODALS = _words("can could should will would may might must shall can't won't shouldn't couldn't wouldn't")
_AUXILIARIES = _BE | _HAVE | _DO | _MODALS
_INTERROGATIVES = _words("what what's why how which who when where whether")
OPENERS = _AUXILIARIES | _INTERROGATIVES | {"any"}

_PRONOUNS = _words("i you he she we they there anyone anybody someone")
_PEOPLE = _words("patient patients pt people women men adults children kids babies child baby")
_DETERMINERS = _words("the a an my your our his her their this that these those any all it")
_NO_SUBJECTS = _words(
    "not no never also still now often always only just then well rather like been being have be feel get him them"
)
# After a subject, one of these shows that the auxiliary came first. Few of them are also nouns.
_VERBS = _words(
    "affect aggravate appear be become benefit cause come contain contribute cross cure damage decrease depend "
    "develop die eat enhance feel get give go grow harm have heal help hurt impair improve increase indicate induce "
    "influence inhibit interact interfere involve kill last lead lower make matter mean need occur predict prevent "
    "produce promote protect provide raise reduce relieve require respond return reverse seem show spread stop take "
    "treat trigger work worsen"
)
_PREDICATES = _words(
    "addictive associated bad beneficial better caused common contagious contraindicated curable dangerous different "
    "effective fatal genetic good harmful hereditary indicated inherited linked necessary needed normal ok okay "
    "painful permanent possible recommended related required reversible safe safer serious treatable used useful "
    "worse"
)
_ADJECTIVE = ("ed", "ic", "ive", "ous", "al", "ant", "ent", "ile", "y", "ble", "ful", "less", "ing", "en", "er")
_QUALITY = ("able", "ible", "ous", "ful")
_FUNCTION_WORDS = _words("and or but to of in on at for with by")
_REACH = 12  # tokens


def mark_questions(sentence: list[Segment], items: list[Item], lowered: list[str], ending: str) -> None:
    """Sets `asked` from where the sentence turns into a question: "I have no fever, could it be flu?"."""
    first = None
    for place, segment in enumerate(sentence):
        start, stop = items[segment.item][1:]
        word = lowered[start].replace("’", "'") if stop else ""
        if word in OPENERS:
            words = [word, *lowered[start + 1 : start + _REACH]]
            opens = segment.joiner in ("stop", "colon")
            follows = segment.joiner in ("comma", "but") and ending != "."
            inverted = (opens or (follows and word in _DO | _MODALS)) and _is_inverted(words, items, segment, ending)
            if ending == "?" or inverted or ((opens or follows) and _has_pronoun(words, ending)):
                first = place
                break
    if first is None and ending == "?":
        first = max(place for place, one in enumerate(sentence) if not place or one.joiner in ("comma", "but"))
    for segment in sentence[first:] if first is not None else ():
        segment.asked = True


def _has_pronoun(words: list[str], ending: str) -> bool:
    if words[0] in ("should", "had", "were") and (ending == "." or "," in words):  # "Should he fall, call us."
        return False
    subject = "".join(words[1:2])
    return words[0] in _AUXILIARIES and (
        subject in _PRONOUNS or (subject == "it" and words[0] not in ("do", "have", "had"))
    )


def _is_inverted(words: list[str], items: list[Item], segment: Segment, ending: str) -> bool:
    """Whether a subject follows the first word, as in "does aspirin help", and not in "does not smoke"."""
    opener = words[0]
    clause = next((place for place, word in enumerate(words) if word in (".", ",", ";", ":", "\n")), len(words))
    if clause < 3:
        return False
    second, rest = words[1], words[2:clause]
    if opener in _INTERROGATIVES:
        if opener in ("when", "where", "who"):  # "When standing, she is dizzy", "WHO grade 2"
            return second in _AUXILIARIES or second in ("to", "gets", "needs")
        return ending != "." or second in _AUXILIARIES or (opener == "how" and not _AUXILIARIES.isdisjoint(rest[:2]))
    if opener == "any":
        return not ending and clause == len(words) < 8 and _AUXILIARIES.isdisjoint(words[1:])
    if second in _NO_SUBJECTS or (second.endswith("ly") and second not in ("daily", "early")):
        return False
    at = segment.item + 1
    while items[at][1] == items[segment.item][1] and items[at][2]:
        at += 1
    subject = items[at][0]
    if subject.role in ("preposition", "deny", "link", "report") and not second.endswith("ing"):
        return False
    if second in _PEOPLE or (rest[0] in _PEOPLE and len(rest) > 1 and second in ("the", "this", "pregnant", "older")):
        return opener != "have" and (opener not in ("has", "had") or second in ("the", "this", "patient"))
    if opener in _HAVE:
        return "been" in rest or (opener == "has" and second in ("my", "your"))
    if opener in _BE:
        if subject.category == "drugs" or second in ("my", "your", "this", "these"):
            return second != "insulin" or rest[0] != "dependent"
        if rest[0] in ("a", "an") and not (ending or second.endswith(("ed", "en", "ing"))):
            return subject.role == TERM
        noun = subject.category in (*CLINICAL, "people") and not second.endswith(_ADJECTIVE)
        if not _PREDICATES.isdisjoint(rest) and not second.endswith(("ed", "en")):
            return second not in ("doing", "feeling", "getting", "looking") and (noun or second == "the" or not ending)
        described = takewhile(lambda word: word not in _FUNCTION_WORDS, rest)
        if not (ending or second.endswith(("ed", "en", "ing"))) and any(word.endswith(_QUALITY) for word in described):
            return True  # "is genetic testing available"
        return not ending and (noun or second == "the") and len(rest) > 1 and rest[0] not in ("free", "of", "positive")
    if second in _VERBS or (subject.role == "verb" and not second.endswith("ing")):
        return False  # "May cause drowsiness", "Did report pain"
    for before, word in zip(words[1:], rest, strict=False):
        if word in ("to", "that", "if", "when", "but", "for") or (word == "and" and not subject.category):
            break
        if word in _VERBS and before not in _DETERMINERS and (word != "last" or opener in ("does", "do")):
            return True
    if opener == "does" and second in ("my", "your"):
        return True
    if subject.category == "drugs" or (second in _DETERMINERS and opener in _MODALS):
        return len(rest) > 1 or opener in _MODALS
    # An open verb, as in "does coffee stunt growth". A note's "Does yoga daily" is shorter, or ends in a stop.
    following = [item[0].role for item in items[at : at + 3]]
    return not ending and opener == "does" and following == [TERM] * 3
