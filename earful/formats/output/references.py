"""The rows of an output that can be scored."""

from collections.abc import Collection

from earful.formats.output.folder import Output
from earful.scoring.errors import Clip


def clips_to_score(
    output: Output, language: str | None, ids: Collection[str] | None = None
) -> tuple[list[Clip], list[str]]:
    """Those with a reference, and the ids of the failed ones among them, whose words all count as deleted."""
    clips, failed, settings = [], [], output.settings()
    # Not a language that the model detected, or a wrong guess would change how the reference is read.
    language = language or ("en" if settings["translate"] else settings["language"])
    for _, part in output.read(["id", "reference", "text", "error", "reference_language"]):
        for row in part.filter(part["reference"].is_valid()).to_pylist():
            if ids is None or row["id"] in ids:
                known = language or row["reference_language"]
                clips.append(Clip(row["id"], row["reference"], "" if row["error"] else row["text"], known))
                failed += [row["id"]] * bool(row["error"])
    return clips, failed
