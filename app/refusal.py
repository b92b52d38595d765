"""Why a request gets no transcript."""

from typing import Any

from earful.errors import EarfulError

_STATUSES = {
    "invalid_request": 400,
    "invalid_audio": 400,
    "invalid_api_key": 401,
    "origin_not_allowed": 403,
    "model_not_found": 404,
    "not_found": 404,
    "method_not_allowed": 405,
    "upload_stalled": 408,
    "upload_too_large": 413,
    "audio_too_long": 413,
    "overloaded": 429,
    "unavailable": 503,
}
_RETRY_SECONDS = {429: 1, 503: 5}


class Refusal(EarfulError):
    def __init__(self, code: str, message: str, field: str | None = None) -> None:
        super().__init__(code, message, field)
        self.code, self.message, self.field, self.status = code, message, field, _STATUSES[code]

    @property
    def body(self) -> dict[str, Any]:
        """OpenAI's shape."""
        kind = {429: "rate_limit_error", 503: "server_error"}.get(self.status, "invalid_request_error")
        return {"error": {"message": self.message, "type": kind, "param": self.field, "code": self.code}}

    @property
    def headers(self) -> dict[str, str]:
        if self.status in _RETRY_SECONDS:
            return {"Retry-After": str(_RETRY_SECONDS[self.status])}
        return {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}
