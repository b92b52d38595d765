"""What all speech models share: a source's tokens become its transcript."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from earful.audio.samples import RATE
from earful.errors import SetupError
from earful.models.alternatives import Reading, alternatives
from earful.models.interface import Model
from earful.models.listening import Heard
from earful.models.spelling import Speller
from earful.options import CallOptions, EngineOptions
from earful.results import Segment, Transcript, Word
from earful.search.found import Hypothesis
from earful.search.guidance import Guidance, WordCosts
from earful.search.keywords import Keywords, compile_keywords
from earful.search.letters import Letters
from earful.search.ngram.store import load_language_model
from earful.spacing import SENTENCE_ENDS, joined

_TITLES = frozenset({"Mr.", "Mrs.", "Ms.", "Dr.", "Prof.", "St.", "Sr.", "Sra.", "Mme.", "M."})
_LONG_PAUSE = 2.0
_LONG_SENTENCE, _SHORT_PAUSE = 20.0, 0.4
"""For models that write no punctuation: after so many seconds, such a pause ends a segment."""
_BY_START = attrgetter("start")


_MISSED, _LOOPED = "got no words", "made the model repeat itself, and may lack words"


class _Trouble(NamedTuple):
    start: float
    end: float
    what: str
    channel: int | None

    def __str__(self) -> str:
        channel = "" if self.channel is None else f" on channel {self.channel}"
        return f"speech from {self.start:.2f} to {self.end:.2f} s{channel} {self.what}"


class SpeechModel(Model[Transcript]):
    speller: Speller
    takes_prompt = translates = False
    widest_beam = 128
    keyword_reward: float
    """For each letter, in nats."""
    word_costs: WordCosts | None = None
    """None if it takes no language model."""

    @cached_property
    def letters(self) -> Letters:
        return Letters(self.speller.token_bytes())

    def keywords(self, options: CallOptions) -> Keywords | None:
        if not options.keywords:
            return None
        return compile_keywords(options.keywords, self.letters, self.keyword_reward * options.keyword_weight)

    def require_language_models(self) -> WordCosts:
        if self.word_costs is None:
            raise SetupError("lm: this model takes no n-gram model. It does take keywords.", "lm")
        return self.word_costs

    def guidance(self, options: EngineOptions) -> Guidance:
        if options.beam > self.widest_beam:
            raise SetupError(f"beam={options.beam}: this model's may be up to {self.widest_beam}.", "beam")
        if not options.lm:
            return Guidance(self.letters, options.beam)
        costs = self.require_language_models()
        costs = costs._replace(weight=options.lm_weight or costs.weight)
        return Guidance(self.letters, options.beam, load_language_model(options.lm, self.letters), costs)

    def check_loading(self, options: EngineOptions) -> None:
        self.guidance(options)

    def check(self, options: CallOptions) -> None:
        if options.prompt and not self.takes_prompt:
            raise SetupError("prompt: this model takes none; Whisper does.", "prompt")
        if options.translate and not self.translates:
            raise SetupError("This model cannot translate; openai/whisper-large-v3 and whisper-small can.", "model")

    def assemble(
        self, source_id: str, pieces: Iterable[Heard], warnings: Iterable[str], options: CallOptions
    ) -> Transcript:
        readings: list[list[Reading]] = []
        troubles: list[_Trouble] = []
        languages: Counter[str] = Counter()
        length, is_ranked = 0, False
        for start, samples, channel, tokens, missed, looped, language, ranked in pieces:
            label = channel if options.channels == "split" else None
            length, is_ranked = max(length, start + samples), is_ranked or bool(ranked)
            place = start / RATE, (start + samples) / RATE, label
            readings.append(
                [(score, self.speller.words(each, *place)) for score, each in ranked or [Hypothesis(0, tokens)]]
            )
            for what, stretches in ((_MISSED, missed), (_LOOPED, looped)):
                troubles += [_Trouble((start + a) / RATE, (start + b) / RATE, what, label) for a, b in stretches]
            if language:
                languages[language] += len(tokens)
        text, words, segments = _written([each[0][1] for each in readings])
        others = alternatives(readings, lambda parts: _written(parts)[:2], options.word_times) if is_ranked else ()
        doubts, error = self.doubts(words, sum(each.end - each.start for each in troubles if each.what == _MISSED))
        if (keywords := self.keywords(options)) and (lost := keywords.unspellable):
            doubts.append(f"the model cannot write {len(lost)} of the keywords, such as {lost[0]}")
        return Transcript(
            source_id,
            length / RATE,
            max(languages, key=languages.__getitem__, default=options.language),
            text,
            tuple(words) if options.word_times else (),
            tuple(map(_trimmed, segments)) if options.word_times else (),
            (*warnings, *map(str, sorted(troubles)), *doubts),
            error,
            others,
        )

    def doubts(self, words: Sequence[Word], missed_seconds: float) -> tuple[list[str], str | None]:
        """Warnings and an error for a transcript that cannot be trusted as a whole."""
        return [], None

    def failed(self, source_id: str, cause: object) -> Transcript:
        return Transcript(source_id, error=str(cause))


def _written(pieces: Iterable[list[Word]]) -> tuple[str, list[Word], list[Segment]]:
    by_channel: dict[int | None, list[Word]] = {}
    for words in filter(None, pieces):
        by_channel.setdefault(words[0].channel, []).extend(words)
    segments = [segment for words in by_channel.values() for segment in _sentences(words)]
    words = [word for words in by_channel.values() for word in words]
    if len(by_channel) > 1:
        segments.sort(key=_BY_START)
        words.sort(key=_BY_START)
    return joined([segment.text for segment in segments]).lstrip(), words, segments


def _trimmed(segment: Segment) -> Segment:
    return segment._replace(text=segment.text[1:]) if segment.text[0] == " " else segment


def _sentences(words: Sequence[Word]) -> Iterator[Segment]:
    """One channel's sentences. A long pause ends one too."""
    texts = [word[0] for word in words]
    first = 0
    for after, text in enumerate(texts, 1):
        if (
            after == len(texts)
            or (text.endswith(SENTENCE_ENDS) and text not in _TITLES and not texts[after][0].islower())
            or (pause := words[after][1] - words[after - 1][2]) > _LONG_PAUSE
            or (pause > _SHORT_PAUSE and words[after][1] - words[first][1] > _LONG_SENTENCE)
        ):
            yield Segment(words[first].start, words[after - 1].end, joined(texts[first:after]), words[first].channel)
            first = after
