"""A language model's replies. They were paid for and cannot be made again, so none is deleted."""

import json
import re
from contextlib import suppress

from bte_storage import checksums
from bte_storage.folder import Folder, in_threads

REPLIES = "replies"
LISTING = "replies.txt"
_REPLY = re.compile(rf"{REPLIES}/(earlier-\d+/)?[^/]+/\d+/\d{{6}}-[0-9a-f]+\.json")


def publish_reply(trial: Folder, position: int, reply: dict[str, object]) -> None:
    """Named by its content, so that asking again cannot replace it."""
    checksum = checksums.of_fields(reply)
    data = json.dumps(reply | {"checksum": checksum}).encode()
    trial.publish(f"{position:06}-{checksum[:12]}.json", data)


def read_reply(folder: Folder, name: str) -> dict[str, object] | None:
    """A reply, or None if it is damaged. Format 2's have three fields, and no checksum."""
    with suppress(ValueError, TypeError):
        reply = dict(json.loads(folder.read(name)))
        if reply.keys() == {"prompt", "content", "usage"}:
            return reply
        if reply.pop("checksum", None) == checksums.of_fields(reply):
            return reply
    return None


def reply_files(study: Folder, with_earlier: bool = True) -> list[str]:
    """The earlier ones are those of studies that this one replaced."""
    matches = (_REPLY.fullmatch(f"{REPLIES}/{name}") for name in (study / REPLIES).files())
    return [match[0] for match in matches if match and (with_earlier or not match[1])]


def as_earlier(source: Folder, target: Folder) -> dict[str, str]:
    """For each of a study's own replies, a free place in `target` that no trial reads."""
    taken = [name for name in (target / REPLIES).children() if re.fullmatch(r"earlier-\d+", name)]
    number = 1 + max((int(name.partition("-")[2]) for name in taken), default=0)
    return {
        name: name.replace("/", f"/earlier-{number}/", 1)
        for name in reply_files(source, with_earlier=False)
    }


def list_replies(study: Folder) -> None:
    """Record which replies are stored, so that a deletion is noticed."""
    study.publish_if_changed(LISTING, "".join(f"{name}\n" for name in reply_files(study)).encode())


def damaged_replies(study: Folder) -> list[str]:
    names = reply_files(study)
    found = in_threads(lambda name: read_reply(study, name), names)
    return [name for name, reply in zip(names, found, strict=True) if reply is None]


def missing_replies(study: Folder) -> list[str]:
    listed = study.read(LISTING).decode(errors="replace").split() if study.has(LISTING) else []
    return sorted(set(listed) - set(reply_files(study)))
