"""`bte evaluate` and `bte explain`."""

from enum import StrEnum
from typing import Annotated

import typer

import bte_pipelines
from bte_pipelines.cli.parameters import AddressOption, LakeOption, StudyArgument
from bte_schemas.errors import InputError


class PaperFormat(StrEnum):
    table = "table"
    latex = "latex"
    csv = "csv"


def evaluate(
    context: typer.Context,
    study: StudyArgument,
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    egos: Annotated[
        list[str] | None,
        typer.Option(
            "--ego",
            metavar="NAME=POLICY",
            help="A name given again, or a glob, adds training runs.",
        ),
    ] = None,
    arguments: Annotated[
        list[str] | None,
        typer.Option(
            "--arg",
            metavar="KEY=VALUE",
            help="Makes every ego's module:function a factory. For one ego alone, write "
            "--ego 'NAME={policy: module:function, args: {KEY: VALUE}}'.",
        ),
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(help="Of each run with each teammate. Default: 128.")
    ] = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Forget an ego. Repeatable.")
    ] = None,
    style: Annotated[
        PaperFormat,
        typer.Option(
            "--format", case_sensitive=False, help="latex and csv print only the main table."
        ),
    ] = PaperFormat.table,
    address: AddressOption = None,
    lake: LakeOption = None,
) -> None:
    """Score agents in the partner's seat with every teammate, and show where they fail."""
    from bte_pipelines.cli import printouts

    given, where = _egos([*(egos or ()), *(more or ())], arguments or []), lake or context.obj
    if remove:
        report = bte_pipelines.remove_ego(study, remove, lake=where)
        if not given:
            print(f"Removed {', '.join(remove)}.\n\nReport: {report}")
            return
    answer = bte_pipelines.evaluate(study, given, episodes=episodes, lake=where, address=address)
    printouts.after_evaluate(answer, style)


def _egos(assignments: list[str], arguments: list[str]) -> dict[str, list[object]]:
    from bte_pipelines.config.settings import parse_assignments
    from bte_pipelines.config.yaml_input import parse_yaml
    from bte_schemas.config import is_reference

    egos, args = dict[str, list[object]](), parse_assignments(arguments, "--arg")
    parts = [[part.strip() for part in each.partition("=")[::2]] for each in assignments]
    for name, policy in parts:
        if not (name and policy):
            raise InputError(f"--ego is {name or policy!r}. Write NAME=POLICY, and quote a glob.")
        run: object = parse_yaml(policy, f"--ego {name}") if policy.startswith("{") else policy
        egos.setdefault(name, []).append(
            {"policy": run, "args": args} if args and is_reference(policy) else run
        )
    if args and not any(is_reference(policy) for _, policy in parts):
        raise InputError("--arg is for an ego that is a module:function. Name one, or drop it.")
    return egos


def explain(
    context: typer.Context,
    study: StudyArgument,
    teammate: Annotated[str, typer.Argument(help="A teammate, a label or a cluster's number.")],
    other: Annotated[str, typer.Argument(help="Another of the same kind.")],
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What they are values of. Default: found.")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Forget this explanation.")] = False,
    lake: LakeOption = None,
) -> None:
    """Say how two teammates, labels or clusters differ, and add that to the report."""
    from bte_pipelines.cli import printouts

    where = lake or context.obj
    if remove:
        report = bte_pipelines.remove_explanation(study, teammate, other, lake=where)
        print(f"The explanation is removed.\n\nReport: {report}")
    else:
        printouts.after_explain(bte_pipelines.explain(study, teammate, other, by=by, lake=where))
