"""`bte import` and `bte export`."""

import inspect
import pkgutil
import shlex
from typing import Annotated, Any

import typer

import bte_pipelines
from bte_pipelines.cli.parameters import LakeOption, StudyArgument
from bte_pipelines.registry import IMPORTERS
from bte_schemas.errors import InputError, suggest

_OPTIONS = {"labels": "--label", "factors": "--factor", "spies": "--spy"}


def _column(about: str, *flag: str) -> Any:
    return typer.Option(*flag, metavar="COLUMN", help=about)


def import_(
    context: typer.Context,
    kind: Annotated[str, typer.Argument(help=f"What the source is: {', '.join(IMPORTERS)}.")],
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Files, folders or hf:// URLs.")
    ],
    name: Annotated[str, typer.Option(metavar="STUDY", help="The study to make.")],
    labels: Annotated[
        list[str] | None, _column("A column to learn. Repeatable.", "--label")
    ] = None,
    no_labels: Annotated[
        bool, typer.Option("--no-labels", help="Learn no column, and find clusters.")
    ] = False,
    group: Annotated[str | None, _column("What stays in one split. Default: found.")] = None,
    no_group: Annotated[
        bool, typer.Option("--no-group", help="Take every episode as independent.")
    ] = False,
    window: Annotated[
        int | None,
        typer.Option(metavar="STEPS", help="Cut each recording into episodes this long."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Decides the split, if there is none.")] = None,
    episode: Annotated[
        list[str] | None, _column("steps: what names an episode. Repeatable.")
    ] = None,
    step: Annotated[str | None, _column("steps: what orders an episode's rows.")] = None,
    agent: Annotated[str | None, _column("steps: whose row it is.")] = None,
    obs: Annotated[
        list[str] | None, _column("steps: default, the other numbers. Repeatable.")
    ] = None,
    action: Annotated[list[str] | None, _column("steps: numbers or words. Repeatable.")] = None,
    reward: Annotated[list[str] | None, _column("steps: of several, the mean. Repeatable.")] = None,
    missing: Annotated[
        bool, typer.Option("--missing", help="episodes: NaN is a missing value, and no padding.")
    ] = False,
    axes: Annotated[
        str | None,
        typer.Option(metavar="ORDER", help="episodes: such as steps,episodes,agents."),
    ] = None,
    view: Annotated[
        str | None,
        typer.Option(help="jaxaht: agents or people. overcooked: first, second or both."),
    ] = None,
    layout: Annotated[str | None, typer.Option(help="overcooked: only the trials on this.")] = None,
    factors: Annotated[
        list[str] | None,
        typer.Option("--factor", metavar="KEY=VALUE", help="rplh: true of every run. Repeatable."),
    ] = None,
    spies: Annotated[
        list[str] | None,
        typer.Option("--spy", metavar="CELL", help="rplh: a spy, as 0.5,1.5. Repeatable."),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite a study of that name.")
    ] = False,
    lake: LakeOption = None,
) -> None:
    """Make a study of episodes that were recorded elsewhere."""
    from bte_pipelines.cli.listing import list_study
    from bte_storage import Lake

    if kind not in IMPORTERS:
        raise InputError(f"There is no kind of source {kind[:100]!r}. {suggest(kind, IMPORTERS)}")
    importer, opened = pkgutil.resolve_name(IMPORTERS[kind]), Lake(lake or context.obj)
    taken = inspect.signature(importer).parameters
    given = {
        keyword: value
        for keyword, value in context.params.items()
        if keyword not in ("kind", "sources", "lake", "replace")
        and value is not False
        and value not in (None, (), [])
    }
    if factors:
        given["factors"] = dict(factor.partition("=")[::2] for factor in factors)
    for keyword in (keyword for keyword in given if keyword not in taken):
        option = _OPTIONS.get(keyword, f"--{keyword.replace('_', '-')}")
        raise InputError(f"{option} is not for `bte import {kind}`. Drop it.")
    if sources[1:] and "Sequence" not in str(taken["source"].annotation):
        raise InputError(f"`bte import {kind}` takes one file or folder, and not {len(sources)}.")
    importer(sources if sources[1:] else sources[0], lake=opened, replace=replace, **given)
    list_study(opened, name, with_tables=False)
    record = opened.study(name).record()
    print(
        f"\nNext: bte run {shlex.quote(name)}"
        + " --until stats" * (not (record.of_trials or record.can_train))
    )


def export(
    context: typer.Context,
    study: StudyArgument,
    folder: Annotated[str, typer.Argument(help="Where to write. No file there is overwritten.")],
    to: Annotated[str, typer.Option(metavar="FORMAT", help="minari or huggingface.")],
    lake: LakeOption = None,
) -> None:
    """Write a study's episodes in another format. Nothing is uploaded."""
    print(*bte_pipelines.export(study, folder, to=to, lake=lake or context.obj), sep="\n")
