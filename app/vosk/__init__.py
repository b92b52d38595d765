"""Live streams, in the WebSocket protocol of vosk-server."""
