"""Making a transcript and its reference comparable, as the Open ASR Leaderboard does."""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

from earful.spacing import UNSPACED_LETTERS

UNKNOWN, UNSPACED = "other", "unspaced"
_WITHOUT_SPACES = frozenset({"zh", "yue", "ja", "th", "lo", "my", "km", UNSPACED})
_UNSPACED_LETTER = re.compile(f"[{UNSPACED_LETTERS}]")
_MOST_ACCENTS_IN_ENGLISH = 0.002


def language_code(name: str) -> str:
    code = re.split("[-_]", name.strip().lower())[0]
    return "en" if code in ("eng", "english") else code


def guess_language(references: Sequence[str]) -> str:
    """Only as far as normalising needs: English, a script without spaces, or another."""
    letters = "".join(filter(str.isalpha, " ".join(references[:: len(references) // 2000 + 1])))
    if len(_UNSPACED_LETTER.findall(letters)) > len(letters) / 2:
        return UNSPACED
    accented = sum(not letter.isascii() for letter in letters)
    return "en" if accented <= _MOST_ACCENTS_IN_ENGLISH * len(letters) else UNKNOWN


@cache
def normalizer(language: str | None) -> Callable[[str], str]:
    """With None, only the spaces are made alike."""
    from num2words import num2words

    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # One of its docstrings has a stray escape.
        from whisper_normalizer.basic import BasicTextNormalizer
        from whisper_normalizer.english import EnglishTextNormalizer

    if language is None:
        return lambda text: " ".join(text.split())
    if language == "en":
        english = EnglishTextNormalizer()
        return lambda text: str(english(text)).strip()
    basic = BasicTextNormalizer(preserve_marks=True, split_letters=language in _WITHOUT_SPACES)

    def spelt(digits: re.Match[str]) -> str:
        with suppress(NotImplementedError, OverflowError, KeyError):
            return str(num2words(int(digits[0]), lang=language))
        return digits[0]

    def normalize(text: str) -> str:
        if language in ("tr", "az"):  # Python's lower case is wrong for their two kinds of i.
            text = text.replace("İ", "i").replace("I", "\u0131")
        return str(basic(re.sub(r"\d{1,18}", spelt, text))).strip()

    return normalize
