"""The models that a server offers, by the names that clients use."""

import asyncio
import logging
import re
from pathlib import Path

from app.refusal import Refusal
from earful.errors import SetupError
from earful.models.catalog import Choice
from earful.options import CallOptions, ServeOptions

log = logging.getLogger("ray.serve")

_OPENAI_MODELS = re.compile(r"whisper-1|gpt-([\w.]+-)*transcribe(-[\w-]+)?")


def first_choices(options: ServeOptions) -> list[Choice]:
    """The models that load at the start."""
    speech = [Choice("transcribe", name) for name in dict.fromkeys([options.model, *options.more_model_names])]
    return speech + [Choice.of(options, "embed")] * bool(options.speaker_model)


def public_name(choice: Choice) -> str:
    """Clients are not told where a folder is."""
    return Path(choice.name).name if Path(choice.name).is_absolute() else choice.name


def no_speaker_model(cause: Exception) -> Refusal:
    log.error("%s", cause)
    return Refusal("unavailable", "The speaker model cannot be loaded; the server's log says why. See --speaker-model.")


class Offer:
    def __init__(self, options: ServeOptions) -> None:
        self._options, self.speaker = options, Choice.of(options, "embed")
        self.speech: dict[str, Choice] = {}
        for choice in first_choices(options):
            choice.open().check(self.options_for(choice))
            if choice.task == "transcribe" and self.speech.setdefault(public_name(choice), choice) != choice:
                raise SetupError(f"Two of the models are called {public_name(choice)}. Rename one's folder.")
        self.default = Choice.of(options, "transcribe")
        self._opening: asyncio.Task[None] | None = None

    @property
    def names(self) -> list[str]:
        return [*self.speech, *[public_name(self.speaker)] * bool(self._options.speaker_model)]

    def speech_model(self, name: str | None) -> Choice:
        """OpenAI's names mean the default."""
        if name in self.speech:
            return self.speech[name]
        if name is None or (len(name) < 100 and _OPENAI_MODELS.fullmatch(name)):
            return self.default
        raise Refusal("model_not_found", f"This server transcribes only with {', '.join(self.speech)}.", "model")

    async def speaker_model(self, name: str | None) -> Choice:
        """The first callers share one download, and a later one tries again if that failed."""
        if name not in (None, public_name(self.speaker)):
            raise Refusal("model_not_found", f"This server embeds only with {public_name(self.speaker)}.", "model")
        if self._opening is None or (self._opening.done() and self._opening.exception()):
            options = self.options_for(self.speaker)
            self._opening = asyncio.create_task(asyncio.to_thread(lambda: self.speaker.open().check(options)))
        try:
            await asyncio.shield(self._opening)
        except SetupError as error:
            raise no_speaker_model(error) from None
        return self.speaker

    def options_for(self, choice: Choice, **changes: object) -> CallOptions:
        return self._options.for_call(changes | ({"channels": "mix"} if choice.task == "embed" else {}))

    def checked_options(self, choice: Choice, **changes: object) -> CallOptions:
        """The server's settings with a client's changes, or a refusal that names the wrong one."""
        try:
            choice.open().check(options := self.options_for(choice, **changes))
        except SetupError as error:
            raise Refusal("invalid_request", str(error), error.setting) from None
        return options
