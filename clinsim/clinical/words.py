"""Splitting English text into tokens, and reducing a word to the stem that its forms share."""

import re

TOKEN = re.compile(
    r"""[A-Za-z]{2,}+(?![^\W_]|['’])                                # the usual word, tried first for speed
    | [gGuUlL](?=/[lLhHdD]\b) | [¼-¾⅐-⅞] | ℃ | ℉                    # the g of g/L, ½
    | (?:[A-Za-z]\.){2,4} | [A-Za-z](?:/[A-Za-z]){1,2}\b | [wW]/    # b.i.d., h/o, w/
    | [qQxX](?=[0-9])                                               # q12h, x3
    | [^\W\d_][^\W_]*+(?:['’][A-Za-z]{1,2}\b)?                      # HbA1c, don't
    | (?:(?<![^\s(])-)?
      (?: [1-9][0-9]{0,2}(?:,[0-9]{3}){1,3}(?![0-9])                # 1,000
        | (?<![0-9],)[0-9]{1,3},[0-9]{1,4}+(?![,.·:]?[0-9])  # 0,5, but not 1,2,3
        | [0-9]{1,12} | (?<![\w.])(?=\.[0-9]) )
      (?:[.·][0-9]{1,9})?(?:[/⁄:][0-9]{1,6}(?:\.[0-9]{1,3})?){0,2}  # -2, .5, 120/80, 08:30
    | -> | \([+-]\) | [+-](?i:ve)\b | (?<!\S)[-−](?!\w)
    | (?<=[^\W_])[-−](?![\w>-]|,?\s(?i:and|or|to|vs\.?)\s\w+-\w|/\w+-\w)  # HIV-, but not "pre- and post-op"
    | [.,;:!?()/%+<>≤≥→↑↓&@°×–—\n]""",
    re.VERBOSE,
)

_ENDING = re.compile(r"(?:(?:at|iz|is)?(?:ion|ing|ed|e)|ment|ness|ically|ally|ly|ical|ic|al|ia|ity|ous|y)$")
_SHORTEST_STEM = 3
_SHORTEST_DERIVED = 4  # "oral" is not a form of "or", nor "early" of "ear"


def stem(word: str) -> str:
    """For a word in lower case. British and American spellings come out the same."""
    if len(word) <= _SHORTEST_STEM:
        return word
    if word[-1] == "s":
        if word[-2] in "'’":
            return stem(word[:-2])
        if word[-2] not in "siu":
            word = word[:-3] + "y" if word.endswith("ies") and len(word) > 4 else word[:-1]
    if "ae" in word or "oe" in word or "our" in word:
        word = word if len(word) < 6 else word.replace("ae", "e").replace("oe", "e").replace("our", "or")
    if word[-1] in "ngdetsylca":
        shortest = _SHORTEST_STEM if word.endswith(("e", "ed", "ing")) else _SHORTEST_DERIVED
        if ending := _ENDING.search(word, max(shortest, len(word) - 6)):
            word = word[: ending.start()]
    if len(word) > _SHORTEST_STEM and (word[-1] == "i" or (word[-1] == word[-2] and word[-1] != "s")):
        return word[:-1]
    return word
