"""Live audio: finding where utterances end, with partial and final results."""

from earful.live.transcriber import LiveTranscriber

__all__ = ["LiveTranscriber"]
