"""Earful's exceptions. Each message is written for the user."""


class EarfulError(Exception):
    """The base of all of them."""


class SetupError(EarfulError):
    """A setting, model, device or folder cannot be used. Nothing was transcribed."""

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting


class AudioError(EarfulError):
    """One input cannot be transcribed. Callers get it as that input's `error`, never raised."""


class TooLongError(AudioError):
    """The input lasts longer than the limit."""


class DeviceError(EarfulError):
    """The device failed. It is no input's fault, and the engine takes no more work."""
