"""Keywords as users give them: a list, a text with commas, or a file."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

MOST_KEYWORDS, MOST_LETTERS, LONGEST_KEYWORD = 20_000, 200_000, 200

_SEPARATORS = re.compile(r"[,;\t\r\n\uff0c\u3001]")
_FILE_ENDINGS = (".txt", ".csv", ".tsv", ".lst", ".list")


def read_keywords(given: object) -> tuple[str, ...]:
    """Only a text or a path may name a file. What comes in a list, as a request's keywords do, never does."""
    if isinstance(given, os.PathLike) or (isinstance(given, str) and _names_file(given)):
        given = _text_of(Path(given).expanduser())
    phrases = _SEPARATORS.split(given) if isinstance(given, str) else given or ()
    listed: list[Any] = list(phrases) if isinstance(phrases, Iterable) else [phrases]
    if not all(isinstance(phrase, str) for phrase in listed):
        raise ValueError("give a list of phrases, phrases with commas between them, or a file")
    found = tuple(filter(None, dict.fromkeys(" ".join(phrase.split()).strip('"') for phrase in listed)))
    if len(found) > MOST_KEYWORDS or sum(map(len, found)) > MOST_LETTERS:
        raise ValueError(f"there may be {MOST_KEYWORDS:,} keywords, of {MOST_LETTERS:,} characters in all")
    if max(map(len, found), default=0) > LONGEST_KEYWORD:
        raise ValueError(f"a keyword may have {LONGEST_KEYWORD} characters; put each on its own line")
    return found


def _names_file(text: str) -> bool:
    return (
        os.path.isfile(os.path.expanduser(text)) or text.lower().endswith(_FILE_ENDINGS) or text.startswith(("/", "./"))
    )


def _text_of(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(20 * MOST_LETTERS)
    except OSError as error:
        raise ValueError(f"cannot read the file: {error.strerror}") from None
    except UnicodeError:
        raise ValueError("the file is not UTF-8 text; save it as UTF-8") from None
    return text
