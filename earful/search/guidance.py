"""How a model's searches are to run: the beam, and the language model."""

from typing import NamedTuple

from earful.search.letters import Letters
from earful.search.ngram.store import LanguageModel


class WordCosts(NamedTuple):
    """How a language model's scores count. All but the weight are in nats, and are multiplied by it."""

    weight: float
    word_bonus: float
    """It offsets what a word costs, or the search would rather have none."""
    unknown_word: float
    unknown_letter: float


class Guidance(NamedTuple):
    letters: Letters
    beam: int = 1
    language_model: LanguageModel | None = None
    costs: WordCosts = WordCosts(0, 0, 0, 0)
    margin: float = 10.0
    """A hypothesis that is so many nats behind the best is dropped."""
    candidates: int = 8
    """The likeliest tokens that each hypothesis may go on with."""
