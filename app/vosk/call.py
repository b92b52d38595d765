"""One caller's stream in an ingress replica: a reply for each frame."""

import asyncio
import uuid
from collections import deque
from typing import Any, cast

from app.refusal import Refusal
from app.service import Service
from app.vosk.messages import Config, final_message, partial_message
from earful.engine.tasks import Turn, Urgency
from earful.live.pcm import Pcm
from earful.live.stream import MOST_BUFFERED, SLICE_BYTES, Stream
from earful.models.catalog import open_model
from earful.models.listening import Heard, Span
from earful.options import CallOptions
from earful.results import Transcript

_LEAST_TO_DETECT = 3
"""Frames. A batch for every 20 ms of each stream would cost more than it gains."""
_PATIENCE = 0.8
"""The share of a frame's length that its reply may wait for a final, so that a client in lock step keeps its pace."""
_LONG_FRAME_SECONDS = 2


class Call:
    def __init__(self, service: Service) -> None:
        self._service, self._caller = service, uuid.uuid4().int
        self._config = Config(sample_rate=service.options.sample_rate)
        self._choice, self._has_audio = service.offer.default, False
        self._stream = self._new_stream()
        self._pcm: Pcm | None = None
        self._unsent: list[Transcript] = []
        self._voices: deque[list[Heard]] = deque()
        """For each final that is not yet taken, what the speaker model hears in it."""
        self._unsent_voice: list[Heard] = []

    def configure(self, changes: object) -> None:
        earlier, self._config = self._config, self._config.changed(changes)
        if self._config.sample_rate != earlier.sample_rate:
            self._end_pcm()
        choice = self._service.offer.speech.get(str(self._config.model), self._choice)
        if self._has_audio and choice != self._choice:
            raise Refusal("invalid_request", "config.model: choose the model before sending audio.")
        self._choice = choice
        if self._has_audio:
            self._stream.options = self._options()
        else:
            self._stream = self._new_stream()

    async def hear(self, frame: bytes) -> str:
        stream, pcm = self._stream, self._pcm or Pcm(round(self._config.sample_rate))
        self._pcm, self._has_audio, has_final = pcm, True, False
        for at in range(0, len(frame), SLICE_BYTES):
            while stream.buffered > MOST_BUFFERED:
                await self._next_step()
                has_final |= self._take_finals(every=False)
            stream.add(pcm.feed(frame[at : at + SLICE_BYTES]))
        seconds = pcm.seconds_in(len(frame))
        self._service.metrics.audio_seconds.inc(seconds)
        is_long = seconds >= _LONG_FRAME_SECONDS
        detected = self._service.detection.request(stream) if stream.undetected_frames >= _LEAST_TO_DETECT else None
        # A file in small frames is answered at once, so that its utterances pile up into batches.
        if is_long or not stream.is_ahead:
            deadline = asyncio.get_running_loop().time() + _PATIENCE * seconds
            await _until(deadline, [detected] if detected else [])
            await _until(deadline, [final.answer for final in stream.finals])
        if self._take_finals(every=is_long) or has_final:
            return self._final()
        return partial_message(stream.partial(), self._config)

    async def flush(self) -> str:
        """All that is pending in one final, since clients read just one."""
        self._end_pcm()
        if self._stream.undetected_frames:
            await self._service.detection.request(self._stream)
        self._stream.flush()
        while self._stream.finals:
            await self._next_step()
            self._take_finals(every=True)
        return self._final()

    def close(self) -> None:
        self._service.detection.forget(self._stream)
        self._stream.close()

    def _end_pcm(self) -> None:
        if self._pcm:
            self._stream.add(self._pcm.finish())
        self._pcm = None

    def _new_stream(self) -> Stream:
        return Stream(open_model(self._choice.name), self._options(), self._infer)

    def _options(self) -> CallOptions:
        given = {
            name: value for name, value in self._config.model_dump(include={"language", "prompt"}).items() if value
        }
        if phrases := [
            phrase for phrase in self._config.phrase_list if phrase != "[unk]"
        ]:  # Vosk's mark for other speech
            given["keywords"] = phrases
        try:
            return self._service.offer.checked_options(self._choice, channels="mix", word_times=True, **given)
        except Refusal as refusal:
            raise Refusal(refusal.code, f"config.{refusal.message}") from None

    def _infer(self, span: Span, urgency: Urgency) -> "asyncio.Task[list[Heard]]":
        turn = Turn(self._caller, urgency)
        if urgency is Urgency.PARTIAL or not self._service.options.speaker_model:
            return asyncio.create_task(self._service.client.infer(self._choice, span, turn))
        self._voices.append([])
        return asyncio.create_task(self._infer_with_voice(span, turn, self._voices[-1]))

    async def _infer_with_voice(self, span: Span, turn: Turn, voice: list[Heard]) -> list[Heard]:
        infer, speaker = self._service.client.infer, self._service.offer.speaker
        heard, voice[:] = await asyncio.gather(
            infer(self._choice, span, turn), infer(speaker, span._replace(recalled=()), turn)
        )
        return heard

    async def _next_step(self) -> None:
        stream = self._stream
        if stream.undetected_frames:
            await self._service.detection.request(stream)
        else:
            await asyncio.wait([cast("asyncio.Future[Any]", stream.finals[0].answer)])

    def _take_finals(self, every: bool) -> bool:
        taken = False
        while (every or not taken) and (final := self._stream.take_final()):
            self._unsent.append(final)
            self._unsent_voice += self._voices.popleft() if self._voices else []
            taken = True
        return taken

    def _final(self) -> str:
        finals, heard, self._unsent, self._unsent_voice = self._unsent, self._unsent_voice, [], []
        voice = self._service.offer.speaker.open().assemble("", heard, (), self._stream.options) if heard else None
        return final_message(finals, voice, self._config)


async def _until(deadline: float, futures: list[Any]) -> None:
    if futures:
        await asyncio.wait(futures, timeout=deadline - asyncio.get_running_loop().time())
