"""A transcript in the shapes of OpenAI's answers."""

import json
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from app.http.fields import Fields
from earful.formats.files import render
from earful.results import Transcript, Word

_LEAST_CONFIDENCE = 0.001


def as_json(transcript: Transcript, fields: Fields, translated: bool) -> dict[str, Any]:
    """For a format that is not JSON, `text` is what its body would be."""
    format = fields.response_format
    answer: dict[str, Any] = {"text": render(transcript, format) if format in ("srt", "vtt") else transcript.text}
    if format == "verbose_json":
        task, language = ("translate", "english") if translated else ("transcribe", transcript.language or "unknown")
        answer |= {"task": task, "language": language, "duration": transcript.duration}
        wanted = fields.timestamp_granularities or ["segment"]
        if "segment" in wanted:
            answer["segments"] = list(_segments(transcript))
        if "word" in wanted:
            answer["words"] = transcript.as_dict()["words"]
    if not fields.stream:  # An event's usage could only be in tokens.
        answer["usage"] = {"type": "duration", "seconds": math.ceil(transcript.duration)}
    if fields.include:
        answer["subtitles"] = {"srt": render(transcript, "srt"), "vtt": render(transcript, "vtt")}
    if transcript.alternatives and format.endswith("json"):
        answer["alternatives"] = [{"text": each.text, "score": each.score} for each in transcript.alternatives]
    if transcript.warnings:
        answer["warnings"] = list(transcript.warnings)
    return answer


def encoded(answer: dict[str, Any]) -> bytes:
    return json.dumps(answer, ensure_ascii=False, separators=(",", ":")).encode()


def event(answer: dict[str, Any]) -> bytes:
    return b"data: " + encoded(answer) + b"\n\n"


def _segments(transcript: Transcript) -> Iterator[dict[str, Any]]:
    """Clients require Whisper's fields. Those that mean nothing for another model have their neutral values."""
    by_channel: dict[int | None, list[Word]] = defaultdict(list)
    for word in transcript.words:
        by_channel[word.channel].append(word)
    remaining = {channel: iter(words) for channel, words in by_channel.items()}
    for number, (start, end, text, channel) in enumerate(transcript.segments):
        words = _words_of(text, remaining[channel])
        logarithms = [math.log(max(word.confidence, _LEAST_CONFIDENCE)) for word in words]
        yield {
            "id": number,
            "seek": 0,
            "start": start,
            "end": end,
            "text": text,
            "tokens": [],
            "temperature": 0.0,
            "avg_logprob": round(sum(logarithms) / max(len(words), 1), 4),
            "compression_ratio": round(len(text.encode()) / len(zlib.compress(text.encode())), 4),
            "no_speech_prob": 0.0,
        } | ({} if channel is None else {"channel": channel})


def _words_of(text: str, following: Iterator[Word]) -> list[Word]:
    words, letters = list[Word](), len(text.replace(" ", ""))
    while letters > 0:
        words.append(next(following))
        letters -= len(words[-1].word.replace(" ", ""))
    return words
