"""The options and arguments that several commands take."""

from typing import Annotated

import typer

LakeOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="A path or fsspec URL. Default: $BTE_LAKE, then ./lake."),
]
AddressOption = Annotated[
    str | None, typer.Option(metavar="RAY", help="Join this Ray instead of starting one.")
]
StudyArgument = Annotated[str, typer.Argument(help="A study in the lake.")]
