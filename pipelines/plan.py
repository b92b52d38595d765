"""What a run has to do: the inputs that have no row yet, or one that is out of date."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from earful.errors import SetupError
from earful.formats.manifests.item import Item, as_text
from earful.formats.output.folder import Output
from earful.stores import Stamp, Stores, explained


class Input(NamedTuple):
    item: Item
    stamp: Stamp | None
    """Of its file, or None if there is none."""


@dataclass
class Plan:
    todo: list[Input] = field(default_factory=list)
    outdated: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By part of the output, the ids whose rows are to be replaced."""
    done: int = 0
    failed: int = 0
    """Of those done."""
    vanished: int = 0
    """Of those done, the ones whose file is gone."""


def make_plan(items: list[Item], output: Output, stores: Stores, retry_failed: bool) -> Plan:
    locations = list({item.audio.location: None for item in items if item.audio.kind != "command"})
    with explained("look up the recordings"):
        stamps = dict(zip(locations, stores.stamps(locations), strict=True))
    waiting = {item.id: item for item in items}
    plan = Plan()
    for part, rows in output.read(["id", "fingerprint", "error", "path"]):
        columns = (rows["id"], rows["fingerprint"], rows["error"].is_valid(), rows["path"])
        for name, earlier, failed, path in zip(*(column.to_pylist() for column in columns), strict=True):
            if (item := waiting.get(name)) is None:
                continue
            stamp = stamps.get(item.audio.location)
            # An error must not take the place of a transcript because a disk is not mounted.
            vanished = stamp is None and item.audio.kind != "command" and not failed
            if vanished or (earlier == fingerprint(item, stamp) and not (failed and retry_failed)):
                del waiting[name]
                plan.done, plan.failed, plan.vanished = plan.done + 1, plan.failed + failed, plan.vanished + vanished
                continue
            if not failed and not item.has_own_id and path != as_text(item.audio.location) and stores.is_file(path):
                raise SetupError(
                    f"{item.origin}: {output.location} has a result for {path} under the same id, {name}. "
                    "Give another output."
                )
            plan.outdated[part].append(name)
    plan.todo = [Input(item, stamps.get(item.audio.location)) for item in waiting.values()]
    if stamps and not any(stamps.values()) and not plan.done:
        first = next(item for item in items if item.audio.kind != "command")
        raise SetupError(
            f"{first.origin}: there is no file {as_text(first.audio.location)}, nor any of the others. "
            "--audio-root says where relative paths start."
        )
    return plan


def fingerprint(item: Item, stamp: Stamp | None) -> int:
    """Of all that goes into a row. It is part of the output's format: a change would redo every stored row."""
    audio, stretch = item.audio, item.stretch
    parts = (
        audio.location,
        audio.place,
        stretch and tuple(stretch),
        item.reference,
        item.language,
        stamp and tuple(stamp),
    )
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest(), "little", signed=True)
