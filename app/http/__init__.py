"""The HTTP API, in OpenAI's terms."""
