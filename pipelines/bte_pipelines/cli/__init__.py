"""The `bte` command. Each command imports what it needs, so that the light ones start fast."""

import atexit
import errno
import gc
import io
import os
import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import bte_pipelines
from bte_pipelines.cli.agents import evaluate, explain
from bte_pipelines.cli.exchange import export, import_
from bte_pipelines.cli.parameters import AddressOption, LakeOption, StudyArgument
from bte_pipelines.memory import RARE_COLLECTIONS
from bte_schemas.errors import InputError, UnfinishedError
from bte_schemas.names import slug

app = typer.Typer(
    help="Which teammates behave differently, how sure that is, and what it costs the team.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    latex = "latex"
    markdown = "markdown"


@app.callback()
def _options(context: typer.Context, lake: LakeOption = None) -> None:
    context.obj = lake


@app.command()
def run(
    context: typer.Context,
    pipeline: Annotated[str, typer.Argument(help="A YAML file, a preset or an existing study.")],
    name: Annotated[
        str | None, typer.Option(metavar="STUDY", help="Default: the pipeline's own name.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a key. The value is YAML."),
    ] = None,
    until: Annotated[
        str,
        typer.Option(
            metavar="STAGE", help="Such as collect, stats or encode. `bte ls` lists them."
        ),
    ] = "report",
    address: AddressOption = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Build the study anew, and then swap it in.")
    ] = False,
    lake: LakeOption = None,
) -> None:
    """Run a pipeline, computing only what the lake lacks."""
    from bte_pipelines.config.settings import parse_assignments

    overrides = parse_assignments(assignments or [])

    from bte_pipelines.cli import printouts
    from bte_pipelines.sources.trials.playing import about_aborted

    outcome = bte_pipelines.run(
        pipeline,
        name=name,
        lake=lake or context.obj,
        overrides=overrides,
        until=until,
        address=address,
        replace=replace,
    )
    printouts.after_run(outcome)
    if outcome.aborted:
        print(f"Error: {about_aborted(outcome.aborted)}", file=sys.stderr)
        raise typer.Exit(1)


app.command("import")(import_)
app.command()(export)
app.command()(evaluate)
app.command()(explain)


@app.command()
def sql(
    context: typer.Context,
    study: StudyArgument,
    statement: Annotated[str, typer.Argument(metavar="QUERY", help="DuckDB SQL.")],
    style: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.table,
    lake: LakeOption = None,
) -> None:
    """Query a study: `bte ls STUDY` lists its tables."""
    from bte_pipelines.cli.display import print_rows
    from bte_storage import Lake
    from bte_storage.sql import query

    views = Lake(lake or context.obj).views(study)
    rows = query(views, statement)
    if (lacking := views.uncollected()) > 0:
        print(f"Note: {lacking:,} episodes are not collected yet. Run the study.", file=sys.stderr)
    if style == Format.json and len(set(rows.column_names)) < rows.num_columns:
        raise InputError(
            "Two columns have the same name, and JSON would lose one. Rename it with AS."
        )
    print_rows(rows, style)


@app.command()
def ls(
    context: typer.Context,
    study: Annotated[str | None, typer.Argument(help="A study in the lake.")] = None,
    lake: LakeOption = None,
) -> None:
    """List studies, presets and policies, or one study's contents."""
    from bte_pipelines.cli.listing import list_lake, list_study
    from bte_storage import Lake

    opened = Lake(lake or context.obj)
    if study is None:
        list_lake(opened)
    else:
        list_study(opened, study)


@app.command()
def check(context: typer.Context, study: StudyArgument, lake: LakeOption = None) -> None:
    """Verify every shard, policy, reply and result. Exits 1 and names any that is damaged."""
    from bte_storage import Lake
    from bte_storage.check import problems

    found = Lake(lake or context.obj).study(study)
    if lines := problems(found):
        print(*lines, sep="\n")
        raise typer.Exit(1)
    print(
        f"{study}: all {len(found.shards(found.record())):,} shards are intact, as is all the rest."
    )


@app.command()
def compare(
    context: typer.Context,
    study: StudyArgument,
    by: Annotated[str, typer.Option(metavar="FACTOR", help="Such as own_br, teammate or spies.")],
    metrics: Annotated[
        list[str] | None,
        typer.Option("--metric", metavar="M", help="A metric, or an import's column. Repeatable."),
    ] = None,
    targets: Annotated[
        list[str] | None,
        typer.Option("--target", metavar="M", help="What the random forest predicts. Repeatable."),
    ] = None,
    unit: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="What is independent, or episode. Default: found."),
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Only the episodes that meet this condition.")
    ] = None,
    hold: Annotated[
        list[str] | None,
        typer.Option(metavar="FACTOR", help="Contrast within it. Default: found. Repeatable."),
    ] = None,
    no_hold: Annotated[bool, typer.Option("--no-hold", help="Hold no factor fixed.")] = False,
    remove: Annotated[
        bool, typer.Option("--remove", help="Forget the comparison by this factor.")
    ] = False,
    address: AddressOption = None,
    lake: LakeOption = None,
) -> None:
    """Compare a factor's levels, and add that to the report."""
    from bte_pipelines.cli import printouts
    from bte_storage import Lake

    opened = Lake(lake or context.obj)
    if hold and no_hold:
        raise InputError("--hold and --no-hold contradict each other. Keep one.")
    if remove:
        report = bte_pipelines.remove_comparison(study, by, lake=opened)
        print(f"The comparison by {by} is removed.\n\nReport: {report}")
        return
    answer = bte_pipelines.compare(
        study,
        by,
        metrics=metrics or (),
        targets=targets or (),
        unit=unit,
        where=where,
        hold=() if no_hold else hold or None,
        lake=opened,
        address=address,
    )
    printouts.after_compare(answer, opened.study(study).record(), by)


@app.command()
def select(
    context: typer.Context,
    study: StudyArgument,
    k: Annotated[int, typer.Option("-k", metavar="K", help="How many teammates to keep.")],
    lake: LakeOption = None,
) -> None:
    """Choose K teammates that rank agents as the whole roster does."""
    from bte_pipelines.cli.selection import after_select
    from bte_storage import Lake

    opened = Lake(lake or context.obj)
    chosen = bte_pipelines.select(study, k, lake=opened)
    after_select(chosen, opened.table(study, "coverage").collect())


@app.command()
def place(
    context: typer.Context,
    study: StudyArgument,
    policy: Annotated[
        str | None, typer.Argument(help="A bundled policy, a weights file or a module:function.")
    ] = None,
    episodes: Annotated[
        str | None, typer.Option(metavar="STUDY", help="Place this study's episodes, by label.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="What to call it. Default: the policy.")] = None,
    arguments: Annotated[
        list[str] | None,
        typer.Option("--arg", metavar="KEY=VALUE", help="Makes the policy a factory. Repeatable."),
    ] = None,
    lake: LakeOption = None,
) -> None:
    """Put a new teammate or recorded episodes on the study's map, by their nearest teammates."""
    from bte_pipelines.cli import printouts
    from bte_pipelines.config.settings import parse_assignments
    from bte_storage import Lake

    args = parse_assignments(arguments, "--arg") if arguments else None
    where = lake or context.obj
    answer = bte_pipelines.place(study, policy, episodes=episodes, name=name, args=args, lake=where)
    printouts.after_place(answer, Lake(where).study(study).record())


@app.command()
def replay(
    context: typer.Context,
    study: StudyArgument,
    episode_id: Annotated[str, typer.Argument(help="As in the episodes table.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Default: named for the episode, in this folder."),
    ] = None,
    lake: LakeOption = None,
) -> None:
    """Write a stored episode as a GIF."""

    if output and (output.suffix.lower() != ".gif" or not output.parent.is_dir()):
        raise InputError(f"--output is {output}. Name a .gif file in a folder that exists.")
    data = bte_pipelines.replay(study, episode_id, lake=lake or context.obj)
    output = output or Path(f"{study}+{_as_file_name(episode_id.strip())}.gif")
    output.write_bytes(data)
    print(output)


def _as_file_name(episode_id: str) -> str:
    plain = re.fullmatch(r"[\w/~.-]{1,150}", episode_id, re.ASCII)
    return episode_id.replace("/", "+") if plain else slug(episode_id)


def main() -> None:
    gc.set_threshold(*RARE_COLLECTIONS)
    atexit.register(gc.freeze)
    if sys.getfilesystemencoding() == "ascii" and not sys.flags.utf8_mode:
        # Such a locale is one that nobody set. Names in paths and in output need UTF-8.
        command = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONUTF8": "1"})
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (InputError, OSError) as error:
        full = getattr(error, "errno", None) == errno.ENOSPC
        remedy = ". Free some space, and run again to go on." if full else ""
        print(f"Error: {error}{remedy}", file=sys.stderr)
        bad_input = isinstance(error, InputError | PermissionError | NotADirectoryError)
        sys.exit(2 if bad_input and not isinstance(error, UnfinishedError) else 1)
