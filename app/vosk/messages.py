"""What Vosk's clients say, and the answers that they expect."""

import json
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from app.refusal import Refusal
from earful.results import Alternative, Embedding, Transcript, Word
from earful.search.found import best_choices
from earful.spacing import joined

_LONGEST_TEXT = 1 << 20
_BINARY_COMMAND = re.compile(rb'\s*\{\s*"(eof|reset)"\s*:\s*(1|true)\s*\}\s*')


class Config(BaseModel):
    """Other keys are ignored."""

    model_config = ConfigDict(extra="ignore")

    sample_rate: float = Field(ge=1000, le=768_000)
    words: bool = True
    punctuation: bool = False
    max_alternatives: int = Field(default=0, ge=0)
    language: str | None = None
    prompt: str | None = None
    phrase_list: list[str] = []
    model: Any = None
    """In Vosk, a path to load. Here anything but the name of one of the server's models is ignored."""

    def changed(self, changes: object) -> "Config":
        if not isinstance(changes, dict):
            raise Refusal("invalid_request", "config should be a JSON object.")
        try:
            return Config.model_validate(
                self.model_dump() | {name: it for name, it in changes.items() if it is not None}
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise Refusal("invalid_request", f"config.{problem['loc'][0]}: {problem['msg']}.") from None


class Command(NamedTuple):
    config: object
    action: Literal["eof", "reset"] | None


def read_command(frame: str | bytes) -> Command | None:
    """None for audio. Some clients can send only binary frames, their eof included."""
    if isinstance(frame, bytes) and not (len(frame) < 40 and _BINARY_COMMAND.fullmatch(frame)):
        return None
    try:
        said = json.loads(frame) if len(frame) <= _LONGEST_TEXT else None
    except (ValueError, RecursionError):
        said = None
    if not isinstance(said, dict) or not ("config" in said or said.get("eof") or said.get("reset")):
        raise Refusal("invalid_request", "A text frame should be JSON with config, eof or reset. Audio is binary.")
    return Command(said.get("config"), "eof" if said.get("eof") else "reset" if said.get("reset") else None)


def partial_message(text: str, config: Config) -> str:
    return _encoded({"partial": " ".join(filter(None, (_spelt(word, config) for word in text.split())))})


def final_message(utterances: Sequence[Transcript], voice: Embedding | None, config: Config) -> str:
    """Several utterances are joined."""
    final: dict[str, Any]
    if config.max_alternatives:
        final = {"alternatives": _alternatives(utterances, config)}
    else:
        final = _reading([word for each in utterances for word in each.words], config)
    if voice and voice.embedding is not None:  # Vosk's vectors have this length, and its frames last 10 ms.
        scale = math.sqrt(len(voice.embedding) / float(voice.embedding @ voice.embedding))
        final["spk"] = [round(scale * value, 6) for value in voice.embedding.tolist()]
        final["spk_frames"] = round(100 * voice.speech_duration)
    return _encoded(final)


def _reading(words: Sequence[Word], config: Config) -> dict[str, Any]:
    spelt = [(text, word) for word in words if (text := _spelt(word.word, config))]
    reading: dict[str, Any] = {}
    if config.words and spelt:
        reading["result"] = [
            ({} if config.max_alternatives else {"conf": word.confidence})
            | {"end": word.end, "start": word.start, "word": text}
            for text, word in spelt
        ]
    return reading | {"text": joined([text for text, _ in spelt]).lstrip()}


def _alternatives(utterances: Sequence[Transcript], config: Config) -> list[dict[str, Any]]:
    """Without a beam there is one, scored by its words' confidences. Those that are alike as sent count once."""
    choices = [
        each.alternatives
        or [Alternative(each.text, sum(math.log(max(it.confidence, 1e-3)) for it in each.words), each.words)]
        for each in utterances
    ]
    by_text: dict[str, dict[str, Any]] = {}
    scores = [[it.score for it in each] for each in choices]
    for score, taken in zip(*best_choices(scores, max(map(len, choices), default=1)), strict=True):
        reading = _reading([word for at, each in enumerate(choices) for word in each[taken[at]].words], config)
        by_text.setdefault(reading["text"], {"confidence": round(score, 3)} | reading)
    return list(by_text.values())[: config.max_alternatives]


def _spelt(word: str, config: Config) -> str:
    if config.punctuation:
        return word
    # Not by regular expression, whose word characters leave out the vowel signs of Indian scripts and Thai.
    marks = {each for each in word if unicodedata.category(each)[0] in "PZ" and each != "%"}
    return word.strip("".join(marks)).lower()


def _encoded(message: dict[str, Any]) -> str:
    """With Vosk's spaces around the colon, which clients that search the text rely on."""
    return json.dumps(message, ensure_ascii=False, separators=(", ", " : "))
