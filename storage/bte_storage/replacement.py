"""A study is built beside the one that it replaces, and swapped in last.

The swap first writes its whole plan to a file. Whoever finds that file carries the plan out, so
a swap that is interrupted ends as one that was not.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bte_schemas.errors import InputError
from bte_storage import replies
from bte_storage.folder import Folder, in_threads
from bte_storage.locks import LEASE, LOCK, Confirm, confirm_lease, locked
from bte_storage.set_aside import SET_ASIDE, place_aside, tell_of
from bte_storage.shards import SHARD_PATH
from bte_storage.study import (
    IMPORTED_CHECKPOINT,
    NEXT,
    RECORD,
    REPORT,
    SHARD_LISTING,
    STAGING,
    Study,
)
from bte_storage.verified import VERIFIED

SWAP = ".swap"
_FORMAT_2_IMPORT = ".importing"
_POLICY = re.compile(r"policies/(teammates|best_responses|partners)/[^/]+\.safetensors")


@contextmanager
def writing(study: Study, replace: bool = False) -> Iterator[Confirm]:
    """Hold the study against other runs."""
    folder = study.folder
    # One that has lost its record can only be replaced.
    signs = [RECORD, SWAP, _FORMAT_2_IMPORT, *[SHARD_LISTING] * replace]
    if not any(map(folder.has, signs)) and any(
        name.partition("/")[0] not in (LOCK, LEASE, STAGING, NEXT, SET_ASIDE)
        for name in folder.files()
    ):
        raise InputError(
            f"{folder.url()} holds other files and is not a study. Choose another --name."
        )
    with locked(folder, study.name) as confirm:
        (folder / STAGING).clear()
        if folder.has(SWAP):
            _carry_out_swap(folder)
        if folder.has(_FORMAT_2_IMPORT):
            in_threads(folder.remove, [] if study.exists else _own_files(study)[0])
            folder.remove(_FORMAT_2_IMPORT)
        yield confirm


@contextmanager
def importing(study: Study, replace: bool) -> Iterator[Study]:
    """An empty study to fill. It takes the place of `study` only if nothing is raised."""
    with writing(study, replace):
        study.check_vacant(replace)
        discard_successor(study)
        try:
            yield successor(study)
        except BaseException:
            with suppress(OSError):
                discard_successor(study)
            raise
        swap_in_successor(study)


def successor(study: Study) -> Study:
    return Study(study.name, study.folder / NEXT)


def discard_successor(study: Study) -> None:
    folder = study.folder
    for name, kept in replies.as_earlier(folder / NEXT, folder).items():
        folder.move(f"{NEXT}/{name}", kept)
    folder.remove(f"{NEXT}/{RECORD}")
    (folder / NEXT).clear()


def swap_in_successor(study: Study) -> None:
    folder, (ours, changed) = study.folder, _own_files(study)
    aside = {name: place_aside(folder, name) for name in changed}
    (folder / NEXT / STAGING).clear()
    keep = aside | replies.as_earlier(folder, folder)
    plan = {"keep": keep, "remove": sorted({*ours, *keep} - set((folder / NEXT).files()))}
    confirm_lease(folder)
    folder.publish(SWAP, json.dumps(plan).encode())
    _carry_out_swap(folder)
    for name, target in aside.items():
        tell_of(folder, name, target)


def _carry_out_swap(folder: Folder) -> None:
    plan, new = json.loads(folder.read(SWAP)), (folder / NEXT).files()

    def keep(name: str) -> None:
        # Once it is kept, a file of that name is the successor's.
        if not folder.has(plan["keep"][name]):
            folder.move(name, plan["keep"][name])

    in_threads(keep, plan["keep"])
    in_threads(folder.remove, plan["remove"])
    for names in ([name for name in new if name != RECORD], {RECORD} & set(new)):
        in_threads(lambda name: folder.move(f"{NEXT}/{name}", name), names)
    folder.remove(SWAP)
    for emptied in (NEXT, "episodes", "policies", "results", "imported", replies.REPLIES):
        (folder / emptied).prune()


def _own_files(study: Study) -> tuple[list[str], list[str]]:
    """The files that `bte` wrote, and those of them that have since been changed."""
    fixed = (RECORD, SHARD_LISTING, replies.LISTING, IMPORTED_CHECKPOINT)
    ours = [
        name
        for name in study.folder.files()
        if name in fixed
        or name.startswith(f"{VERIFIED}/")
        or SHARD_PATH.fullmatch(name)
        or _POLICY.fullmatch(name)
    ]
    changed: list[str] = []
    (changed if study.report_was_changed() else ours).append(REPORT)
    for result in study.results():
        files = result.sorted_files()
        ours += [f"{result.place}/{name}" for name in files.ours]
        changed += [f"{result.place}/{name}" for name in files.changed]
    return ours, changed
