"""A language model fitted to a speech model: made on first use, then kept in the user's cache folder."""

import hashlib
import logging
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from earful.errors import SetupError
from earful.machine import cache_folder, written_whole
from earful.search.automaton import Automaton
from earful.search.letters import Letters
from earful.search.ngram.arpa import read_arpa
from earful.search.ngram.grammar import Grammar, build_grammar
from earful.search.ngram.lexicon import Lexicon, build_lexicon

log = logging.getLogger(__name__)

_RECIPE = 2
"""Raise this with any change to what the stored arrays hold, so that old files are not read."""


class LanguageModel(NamedTuple):
    grammar: Grammar
    lexicon: Lexicon[Any]


def load_language_model(name: str, letters: Letters) -> LanguageModel:
    path = Path(name).expanduser()
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.", "lm") from None
    return _load(path.resolve(), (status.st_size, status.st_mtime_ns), letters)


@lru_cache(1)
def _load(path: Path, stamp: tuple[int, int], letters: Letters) -> LanguageModel:
    identity = repr((_RECIPE, str(path), stamp, letters.of_token)).encode()
    stored = cache_folder() / f"lm-{hashlib.sha256(identity).hexdigest()[:24]}.safetensors"
    try:
        arrays = load_file(stored)
        automaton = Automaton(*(arrays[f"grammar.{name}"] for name in Automaton._fields))
        lexicon = Lexicon(*(arrays[f"lexicon.{name}"] for name in Lexicon._fields))
        return LanguageModel(Grammar(automaton, *arrays["numbers"].tolist()), lexicon)
    except (OSError, SafetensorError):
        log.info("Reading the language model, which is done once.")
    grammar = build_grammar(arpa := read_arpa(path))
    lexicon = build_lexicon(arpa, grammar, letters)
    parts = {"grammar": grammar.automaton._asdict(), "lexicon": lexicon._asdict()}
    arrays = {
        f"{part}.{name}": np.ascontiguousarray(it) for part, fields in parts.items() for name, it in fields.items()
    }
    try:
        with written_whole(stored) as scratch:
            save_file(arrays | {"numbers": np.array(grammar[1:])}, scratch)
    except (OSError, SafetensorError) as error:
        log.warning("Cannot keep the language model (%s), so each start reads it. Set EARFUL_CACHE.", error)
    return LanguageModel(grammar, lexicon)
