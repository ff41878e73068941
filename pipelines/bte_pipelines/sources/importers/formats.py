"""Telling a user which importer reads the file that they gave to another."""

from pathlib import Path

from bte_schemas.errors import InputError

FORMATS = {
    "episodes": "Parquet or JSON with a row for each episode, .npz, HDF5, or a pickle of arrays",
    "steps": "CSV, TSV, JSON Lines or Parquet with a row for each step",
    "minari": "a Minari dataset's folder",
    "lerobot": "a LeRobot dataset's folder",
    "overcooked": "overcooked_ai's human trials",
    "jaxaht": "JaxAHT's dataset or its human play",
    "rplh": "RPLH's logs",
}
_SIGNS = {"minari": "data/metadata.json", "lerobot": "meta/info.json", "jaxaht": "trajectories.pkl"}


def unknown_format(path: Path, kind: str) -> InputError:
    likely = (
        [other for other, sign in _SIGNS.items() if next(path.glob(f"**/{sign}"), None)]
        if path.is_dir()
        else []
    )
    likely += ["steps"] * (path.suffix.lower() in (".csv", ".tsv")) + ["minari"] * (
        path.name == "main_data.hdf5"
    )
    hint = f" Try `bte import {likely[0]}`." if likely and likely[0] != kind else ""
    listed = "".join(f"\n  {name}: {what}" for name, what in FORMATS.items())
    return InputError(
        f"{path} is nothing that `bte import {kind}` reads.{hint} The formats are:{listed}"
    )


def is_parquet(file: Path) -> bool:
    with file.open("rb") as opened:
        return file.suffix.lower() == ".parquet" or opened.read(4) == b"PAR1"


def files_under(path: Path) -> list[Path]:
    """Less those that are hidden, as a lock file or a writer's note is."""
    if not path.exists():
        raise InputError(f"There is no {path}. Check the path.")
    found = [path] if path.is_file() else sorted(path.rglob("*"))
    shown = (
        f
        for f in found
        if not any(p.startswith((".", "_", "~$")) for p in f.relative_to(path).parts)
    )
    return [file for file in shown if file.is_file()]
