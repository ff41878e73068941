"""The `bte` command. Each command imports what it needs, so that the light ones start fast."""

import errno
import sys
from enum import StrEnum
from typing import Annotated

import typer

from bte_schemas.errors import InputError

app = typer.Typer(
    help="Which teammates behave differently, how sure that is, and what it costs the team.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

LakeOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="A path or fsspec URL. Default: $BTE_LAKE, then ./lake."),
]
StudyArgument = Annotated[str, typer.Argument(help="A study in the lake.")]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


class Kind(StrEnum):
    jaxaht = "jaxaht"
    episodes = "episodes"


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
            metavar="STAGE", help="population, collect, stats, train, encode, embed or report."
        ),
    ] = "report",
    address: Annotated[
        str | None, typer.Option(metavar="RAY", help="Join this Ray instead of starting one.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Delete what the study holds and start over.")
    ] = False,
    lake: LakeOption = None,
) -> None:
    """Run a pipeline, computing only what the lake lacks."""
    from bte_pipelines.settings import parse_assignments

    overrides = parse_assignments(assignments or [])

    from bte_pipelines import findings, runner
    from bte_pipelines.display import print_table

    outcome = runner.run(
        pipeline,
        name=name,
        lake=lake or context.obj,
        overrides=overrides,
        until=until,
        address=address,
        replace=replace,
    )
    tables = []
    if "encode" in outcome.stages:
        accuracy = outcome.table("accuracy").collect()
        tables = [findings.teammate_table(accuracy), findings.summary_table(accuracy)]
    elif "stats" in outcome.stages:
        tables = [findings.play_table(outcome.table("pairs").collect())]
    for table in tables:
        print_table(table.header, table.rows, table.title)
    if outcome.report:
        print(f"\nReport: {outcome.report}")
    else:
        print(f"\nStudy: {outcome.lake.study(outcome.study).folder.url()}")


@app.command("import")
def import_(
    context: typer.Context,
    kind: Annotated[Kind, typer.Argument(help="What the source is.")],
    source: Annotated[
        str, typer.Argument(help="A folder of JaxAHT's dataset, or a Parquet or .npz file.")
    ],
    name: Annotated[str, typer.Option(metavar="STUDY", help="The study to make.")],
    labels: Annotated[
        list[str] | None,
        typer.Option("--label", metavar="COLUMN", help="episodes: a column to learn. Repeatable."),
    ] = None,
    seed: Annotated[int, typer.Option(help="episodes: decides the split, if there is none.")] = 0,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite a study of that name.")
    ] = False,
    lake: LakeOption = None,
) -> None:
    """Make a study of episodes that were recorded elsewhere."""
    import bte_pipelines
    from bte_pipelines.listing import list_study
    from bte_storage import Lake

    opened = Lake(lake or context.obj)
    if kind == Kind.episodes:
        bte_pipelines.import_episodes(
            source, name=name, lake=opened, labels=labels or (), seed=seed, replace=replace
        )
    elif labels or seed:
        raise InputError("JaxAHT's dataset has its own labels and splits. Drop --label and --seed.")
    else:
        bte_pipelines.import_jaxaht(source, name=name, lake=opened, replace=replace)
    list_study(opened, name)


@app.command()
def sql(
    context: typer.Context,
    study: StudyArgument,
    statement: Annotated[str, typer.Argument(metavar="QUERY", help="DuckDB SQL.")],
    style: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.table,
    lake: LakeOption = None,
) -> None:
    """Query a study: episodes, steps, pairs, curves, latents, accuracy, tsne."""
    from bte_pipelines.display import print_rows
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
    from bte_pipelines.listing import list_lake, list_study
    from bte_storage import Lake

    opened = Lake(lake or context.obj)
    if study is None:
        list_lake(opened)
    else:
        list_study(opened, study)


@app.command()
def check(context: typer.Context, study: StudyArgument, lake: LakeOption = None) -> None:
    """Verify every shard, policy and result. Exits 1 and names any that is damaged."""
    from bte_pipelines.roster import damaged_policies
    from bte_storage import Lake
    from bte_storage.check import problems

    found = Lake(lake or context.obj).study(study)
    if lines := [*problems(found), *(f"damaged: {url}" for url in damaged_policies(found))]:
        print(*lines, sep="\n")
        raise typer.Exit(1)
    print(f"{study}: all {len(found.shards(found.record())):,} shards are intact.")


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        full = getattr(error, "errno", None) == errno.ENOSPC
        remedy = ". Free some space, and run again to go on." if full else ""
        print(f"Error: {error}{remedy}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError | PermissionError | NotADirectoryError) else 1)
