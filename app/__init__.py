"""Earful on Ray Serve: `serve run app:deploy [key=value ...]`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from app.server import deploy

__all__ = ["deploy"]


def __getattr__(name: str) -> Any:
    # Every process of the server imports `app.confinement` as it starts, and most need nothing else.
    if name == "deploy":
        from app.server import deploy

        return deploy
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
