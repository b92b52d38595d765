"""Every setting, declared once for Python, the command line and `serve run`'s key=value pairs."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from earful.errors import SetupError
from earful.phrase_lists import read_keywords

DEFAULT_MODEL = "nvidia/parakeet-tdt-0.6b-v3"
DEFAULT_SPEAKER_MODEL = "iic/speech_campplus_sv_zh_en_16k-common_advanced"

Task = Literal["transcribe", "embed"]
Precision = Literal["auto", "fp32", "bf16", "fp16", "fp8", "int8"]

_Value = TypeVar("_Value")
_OfSpeech = Annotated[_Value, "transcribe"]
_OfSpeakers = Annotated[_Value, "embed"]


class CallOptions(BaseModel):
    """The settings that may differ from call to call."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    language: _OfSpeech[str | None] = Field(
        None, description="The language spoken, as a code such as de. Default: any, or detected."
    )
    channels: _OfSpeech[Literal["mix", "split"]] = Field("mix", description="split transcribes each channel apart.")
    prompt: _OfSpeech[str | None] = Field(
        None, max_length=100_000, description="For Whisper: text to go on from, which sets spellings and style."
    )
    translate: _OfSpeech[bool] = Field(False, description="For Whisper: give English text for speech in any language.")
    keywords: _OfSpeech[tuple[str, ...]] = Field(
        (), description="Names and phrases to favour, with commas between; or a file of them."
    )
    keyword_weight: _OfSpeech[float] = Field(
        1, gt=0, le=10, description="How strongly to favour them, against the usual."
    )
    word_times: _OfSpeech[bool] = Field(
        True, description="Give words and segments with their times, as well as the text."
    )
    remove_silence: _OfSpeakers[bool] = Field(
        True, description="Leave pauses of over a second out of a speaker embedding."
    )
    max_hours: float = Field(24, gt=0, description="A longer recording is refused.")

    @field_validator("keywords", mode="before")
    @classmethod
    def _list_or_file(cls, keywords: object) -> tuple[str, ...]:
        return read_keywords(keywords)

    @field_validator("language")
    @classmethod
    def _without_region(cls, language: str | None) -> str | None:
        return (language or "").strip().lower().replace("_", "-").partition("-")[0] or None

    @classmethod
    def parse(cls, settings: dict[str, Any]) -> Self:
        """Validate settings, with a one-line error for the first wrong one."""
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            problem = error.errors()[0]
            reason = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                reason = f"no such setting; there are {', '.join(cls.model_fields)}"
            raise SetupError(
                f"{problem['loc'][0]}={str(problem['input'])[:100]}: {reason}", str(problem["loc"][0])
            ) from None

    def for_call(self, changes: dict[str, Any]) -> "CallOptions":
        """Only the changes are validated, since there may be thousands of keywords."""
        changed = CallOptions.parse(changes)
        return changed.model_copy(
            update={name: getattr(self, name) for name in CallOptions.model_fields if name not in changes}
        )


class EngineOptions(CallOptions):
    model: _OfSpeech[str] = Field(DEFAULT_MODEL, description="A Hugging Face model name, or a folder that holds one.")
    speaker_model: _OfSpeakers[str | None] = Field(
        None,
        description="A CAM++ checkpoint's hub name, file or folder. Default: 3D-Speaker's Chinese and English one.",
    )
    beam: _OfSpeech[int] = Field(
        1, ge=1, le=128, description="The hypotheses to keep, and give as alternatives. 1 is greedy search."
    )
    lm: _OfSpeech[str | None] = Field(
        None, description="An n-gram language model of words, as an ARPA file. Not for Whisper."
    )
    lm_weight: _OfSpeech[float | None] = Field(
        None, gt=0, le=10, description="How much it counts. Default: by the speech model."
    )
    device: str = Field("auto", description="auto (a GPU where there is one), cpu, cuda or cuda:N.")
    precision: Precision = Field("auto", description="auto is the fastest on this device that keeps the accuracy.")
    batch_seconds: float | None = Field(
        None, gt=0, le=2000, description="Seconds of audio in a batch, which bound memory. Default: by device."
    )
    threads: int | None = Field(None, ge=1, le=1024, description="CPU threads for the model. Default: every core.")

    @field_validator("model", "speaker_model", "lm", mode="before")
    @classmethod
    def _accept_paths(cls, model: object) -> str | None:
        return None if model is None else str(model)

    @field_validator("device", mode="before")
    @classmethod
    def _known_device(cls, device: object) -> str:
        kind, _, number = str(device).partition(":")
        if str(device) not in ("auto", "cpu", "cuda") and not (kind == "cuda" and number.isdecimal()):
            raise ValueError("use auto, cpu, cuda or cuda:N")
        return str(device)

    def with_files_named(self, rename: Callable[[str], str]) -> Self:
        """With another name for each model."""
        given = self.model_dump(include={"model", "speaker_model", "lm"}, exclude_none=True)
        return self.model_copy(update={setting: rename(name) for setting, name in given.items() if name})


def settings_of(task: Task) -> set[str]:
    """Those that mean nothing for the other task."""
    return {name for name, field in EngineOptions.model_fields.items() if task in field.metadata}


class ClusterOptions(EngineOptions):
    """What the server and bulk jobs add."""

    gpus: str | None = Field(
        None, description="The GPUs to ask the cluster for: N, or MIN:MAX to follow the load. Default: all it has."
    )

    @field_validator("gpus", mode="before")
    @classmethod
    def _count_or_range(cls, gpus: object) -> str | None:
        counts = re.fullmatch(r"([1-9]\d{0,3})(?::([1-9]\d{0,3}))?", str(gpus))
        if gpus is not None and not (counts and int(counts[1]) <= int(counts[2] or counts[1])):
            raise ValueError("use a number from 1, or MIN:MAX")
        return None if gpus is None else str(gpus)


class ManifestOptions(BaseModel):
    """How to read a bulk job's input."""

    audio_root: str | None = Field(None, description="Where relative paths start. Default: at the manifest.")
    audio_column: str | None = Field(None, description="The column of paths or audio, if its name is unusual.")
    id_column: str | None = Field(None, description="The column of ids, or # to number the rows.")
    text_column: str | None = Field(None, description="The column of references.")
    offset_column: str | None = Field(None, description="The column of segments' starts, in seconds.")
    duration_column: str | None = Field(None, description="The column of segments' lengths, in seconds.")
    end_column: str | None = Field(None, description="The column of segments' ends, in seconds.")
    allow_commands: bool = Field(False, description="Run the shell commands in a Kaldi wav.scp.")


class BulkOptions(ManifestOptions, ClusterOptions):
    task: Task = Field("transcribe", description="embed gives each input a speaker embedding.")
    data_cpus: int | None = Field(None, ge=1, description="The cores that read and decode. Default: the spare ones.")
    retry_failed: bool = Field(False, description="Do the inputs that failed in an earlier run again.")


class ServeOptions(ClusterOptions):
    more_models: str = Field("", description="Other speech models for requests to choose, with commas between them.")
    host: str = Field("127.0.0.1", description="The address to listen on. Any other needs EARFUL_API_KEY or no_auth.")
    port: int = Field(8000, ge=1, le=65535, description="The port to listen on.")
    no_auth: bool = Field(False, description="Serve other machines even though EARFUL_API_KEY is not set.")
    origins: str = Field(
        "", description="Other web sites that may call the server, as https://a.example,https://b.example."
    )
    max_upload_mb: float = Field(2048, gt=0, description="A larger request is refused.")
    max_requests: int = Field(256, ge=1, description="The requests that each ingress replica takes on at once.")
    sample_rate: int = Field(8000, ge=1000, le=768_000, description="Of live streams that do not give theirs.")
    max_streams: int | None = Field(
        None, ge=0, description="The live streams that each ingress replica holds. Default: by device."
    )
    idle_seconds: float = Field(300, gt=0, description="A live stream that sends nothing for so long is closed.")
    ingress_replicas: int | None = Field(
        None, ge=1, le=1000, description="The processes that take requests and decode them. Default: by the cores."
    )

    @field_validator("more_models", mode="before")
    @classmethod
    def _accept_lists(cls, names: object) -> object:
        return ",".join(map(str, names)) if isinstance(names, list | tuple) else names

    @property
    def more_model_names(self) -> list[str]:
        return [name.strip() for name in self.more_models.split(",") if name.strip()]

    def with_files_named(self, rename: Callable[[str], str]) -> Self:
        others = ",".join(map(rename, self.more_model_names))
        return super().with_files_named(rename).model_copy(update={"more_models": others})
