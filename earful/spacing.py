"""Putting words together, also in scripts that have no spaces.

A space comes between two words unless either touches the other with such a script. Where the text has one
there all the same, the second word starts with it. So words always join into exactly their text.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

UNSPACED_LETTERS = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
"""Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese, as ranges for a character class."""
_UNSPACED = re.compile(f"[{UNSPACED_LETTERS}\u3001-\u303f\uff01-\uff9f]")  # with their punctuation

SENTENCE_ENDS = (".", "?", "!", "…", "。", "\uff1f", "\uff01", "।", "؟", "\u06d4", "\u0589", "።", "။", "។")
CLAUSE_ENDS = (",", ";", ":", "、", "\uff0c", "\uff1b", "\uff1a", "،")


def has_unspaced(text: str) -> bool:
    return not text.isascii() and _UNSPACED.search(text) is not None


def gap_between(before: str, after: str) -> str:
    return "" if not before or after.startswith(" ") or has_unspaced(before[-1] + after[:1]) else " "


def joined(parts: Sequence[str]) -> str:
    """Of words, or of what this has made of words. A first word's own space stays."""
    if not has_unspaced(spaced := " ".join(parts)):
        return spaced if "  " not in spaced else re.sub(" +", " ", spaced)
    return parts[0] + "".join(gap_between(before, after) + after for before, after in pairwise(parts))
