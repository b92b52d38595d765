"""The fields of the audio endpoints."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from app.http.uploads import Form
from app.refusal import Refusal
from earful.options import CallOptions

_FILE_FIELDS = ("file", "file[]")


class _FormFields(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @classmethod
    def of(cls, form: Form) -> Self:
        """Raises a `Refusal` that names the first field which cannot be honoured."""
        for name, _ in form.files:
            if name not in _FILE_FIELDS:
                raise _wrong(name, "the audio belongs in the field 'file'")
        if not form.files or any(name in form.fields for name in _FILE_FIELDS):
            raise _wrong("file", "send the audio itself with a file name, as in curl -F file=@call.mp3")
        try:
            fields = cls.model_validate(_values(form, cls))
        except ValidationError as error:
            problem = error.errors()[0]
            reason = "this server cannot honour that field" if problem["type"] == "extra_forbidden" else problem["msg"]
            raise _wrong(str(problem["loc"][0]), reason) from None
        fields._check_together(has_several_files(form))
        return fields

    def _check_together(self, several_files: bool) -> None:
        """Refuse fields that are each right, and wrong together."""


class EmbeddingFields(_FormFields):
    model: str | None = Field(None, description="The server's speaker model. It has only one.")
    remove_silence: bool | None = Field(None, description=CallOptions.model_fields["remove_silence"].description)


class Fields(_FormFields):
    """Of a transcription or a translation."""

    model: str | None = Field(None, description="A name in /v1/models, or one of OpenAI's, such as whisper-1.")
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = Field([], description="For verbose_json.")
    stream: bool = Field(False, description="Server-sent events, with the text as it is transcribed.")
    language: str | None = Field(None, description="A code such as de.")
    languages: list[str] = Field([], max_length=1, description="The same as language.")
    channels: Literal["mix", "split"] | None = Field(None, description="split transcribes each channel apart.")
    include: list[Literal["subtitles"]] = Field([], description="Adds srt and vtt to an answer in JSON.")
    chunking_strategy: Literal["auto"] | None = Field(None, description="Audio is always cut at its pauses.")
    keywords: list[str] = Field([], description="Names and phrases to favour, in place of the server's own.")
    prompt: str | None = Field(None, description="Text for Whisper to go on from. Other models do not use it.")
    temperature: float | None = Field(None, ge=0, le=1, description="A hint, which no model uses.")

    @property
    def settings(self) -> dict[str, Any]:
        """What the request changes of `CallOptions`."""
        given = {
            "language": self.language or next(iter(self.languages), None),
            "channels": self.channels,
            "keywords": self.keywords,
        }
        word_times = self.response_format not in ("json", "text") or bool(self.include)
        return {name: value for name, value in given.items() if value} | {"word_times": word_times}

    def _check_together(self, several_files: bool) -> None:
        if self.timestamp_granularities and self.response_format != "verbose_json":
            raise _wrong("timestamp_granularities", "it needs response_format=verbose_json")
        if self.include and not self.response_format.endswith("json"):
            raise _wrong("include", "it needs response_format=json or verbose_json")
        if self.stream and self.response_format in ("srt", "vtt"):
            raise _wrong("stream", "subtitles cannot be streamed; include[]=subtitles adds them to the last event")
        if self.stream and several_files:
            raise _wrong("stream", "only one file can be streamed")
        if self.language and self.languages not in ([], [self.language]):
            raise _wrong("languages", "it contradicts language")


def has_several_files(form: Form) -> bool:
    """`file[]` asks for a list of results even for one."""
    return len(form.files) > 1 or form.files[0][0] == "file[]"


def request_schema(fields: type[_FormFields]) -> dict[str, Any]:
    """For /docs."""
    properties = {"file": {"type": "string", "format": "binary", "description": "The audio. Repeat it for several."}}
    for name, schema in fields.model_json_schema()["properties"].items():
        schema |= schema.pop("anyOf", [{}])[0]
        # Swagger's form would send its own example for a field with no default.
        properties[name] = schema | {"default": "" if schema["default"] is None else schema["default"]}
    schema = {"type": "object", "required": ["file"], "properties": properties}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


def _values(form: Form, fields: type[_FormFields]) -> dict[str, Any]:
    """Lists come as repeated fields, with or without [] after the name. An empty field is no field."""
    given: dict[str, list[str]] = {}
    for name, values in form.fields.items():
        given.setdefault(name.removesuffix("[]"), []).extend(filter(None, values))
    found: dict[str, Any] = {}
    for name, values in given.items():
        if name in fields.model_fields and fields.model_fields[name].default == []:
            found[name] = [item for value in values for item in value.split(",")]
        elif len(set(values)) > 1 and name in fields.model_fields:
            raise _wrong(name, "it is given twice")
        elif values:
            found[name] = values[0]
    return found


def _wrong(field: str, reason: str) -> Refusal:
    return Refusal("invalid_request", f"{field[:100]}: {reason}.", field[:100])
