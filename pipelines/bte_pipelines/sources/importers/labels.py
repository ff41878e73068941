"""From a user's own columns to the lake's."""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from bte.analysis.compare.roles import names_a_recording, nested_in
from bte_pipelines.progress import say
from bte_pipelines.sources.importers.columns import TRUNCATED, giving_way
from bte_pipelines.sources.importers.gathering import SOURCE_ROW
from bte_pipelines.sources.importers.observations import fits_float32
from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.part import ORDER
from bte_pipelines.sources.importers.splitting import CLASS
from bte_schemas.config import MAX_CLASSES, MAX_TEAMMATES, SPLITS
from bte_schemas.errors import InputError, suggest
from bte_schemas.names import check_teammate_name
from bte_schemas.record import UNLABELLED
from bte_schemas.tables import EPISODES, FINAL_OBS

_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_PASSED_ON = {"episode_id", "episode_return", "terminated", "split"}


def labelled(
    columns: pl.DataFrame,
    labels: Sequence[str] | None,
    source: Origin,
    aside: Sequence[str],
    last: Sequence[str] = (),
) -> pl.DataFrame:
    """The rows with `teammate` and `partner` as the class to learn, and every column kept.

    `labels` is None where none are wanted, and empty where they are to be found. The columns
    `aside` are no labels, but where none is found, the first of `last` that repeats is.
    """
    columns = columns.drop(c.name for c in columns if c.name == "partner" and not c.count())
    free = pl.DataFrame(
        [c for c in columns if c.name not in {*aside, ORDER, SOURCE_ROW, "source_index"}]
    )
    chosen = _usable_roles(free) if labels is None else _label_columns(free, list(labels), source)
    if labels is not None and not chosen:
        repeating = (
            n for n in last if n in columns.columns and 1 < columns[n].n_unique() < len(columns)
        )
        chosen = list(repeating)[:1]
    for name in [*chosen, *({"split", "episode_id"} & set(columns.columns))]:
        role = ", which is taken as a label (see --label)" * (name in chosen)
        source.refuse_any(is_blank(columns[name]), f"has no {name}{role}")
    if set(chosen) == set(CLASS):
        teammate, partner = (_names(columns, [role], prefix="agent") for role in CLASS)
    else:
        teammate = (
            _names(columns, chosen) if chosen else pl.repeat(UNLABELLED, len(columns), eager=True)
        )
        partner = pl.repeat("", len(columns), eager=True)
    if chosen and not labels:
        say("note", f"The label is {' and '.join(chosen)}. --label names another.")
    # What the lake works out for itself gives way, under another name.
    clashing = set(columns.columns) & {*EPISODES.names, FINAL_OBS.name} - _PASSED_ON
    replaced = set(chosen) & set(CLASS) if set(chosen) <= set(CLASS) else set()
    rows = columns.drop(replaced).rename(
        {name: giving_way(name, columns.columns) for name in clashing - replaced}
    )
    return _checked(
        pl.DataFrame(rows.to_dict() | {"teammate": teammate, "partner": partner}), source
    )


def is_blank(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.strip_chars().fill_null("").is_in(["", "NaN"])


def _usable_roles(columns: pl.DataFrame) -> list[str]:
    """Unlearned, `teammate` and `partner` still name the episodes, if they could be classes."""
    roles = [role for role in CLASS if role in columns.columns]
    if "teammate" in roles and not any(
        columns[role].dtype.is_nested() or columns[role].has_nulls() for role in roles
    ):
        few = max(columns[role].n_unique() for role in roles) <= (
            MAX_TEAMMATES if roles[1:] else MAX_CLASSES
        )
        if few and min(columns.group_by(roles).len()["len"]) >= len(SPLITS):
            with suppress(InputError):
                return [role for role in roles if len(_names(columns, [role]))]
    return []


def _label_columns(columns: pl.DataFrame, asked: list[str], source: Origin) -> list[str]:
    free = {
        name: kind
        for name, kind in columns.schema.items()
        if not kind.is_nested() and (name in CLASS or name not in (*EPISODES.names, TRUNCATED))
    }
    for label in set(asked) - set(free):
        raise InputError(f"{source} has no label column {label!r}. {suggest(label, free)}")
    free = {name: kind for name, kind in free.items() if asked or not name.startswith("__index")}
    text = [name for name, kind in free.items() if kind == pl.String]
    whole = [name for name, kind in free.items() if kind.is_integer() or kind == pl.Boolean]
    roles = [role for role in CLASS if role in free] if "teammate" in free else []
    if asked or roles:
        return list(dict.fromkeys(asked)) or roles
    # Beside another label, a column that names recordings is their group and no class.
    plain = [[name for name in names if not names_a_recording(name)] for names in (text, whole)]
    for names in filter(None, plain):
        recordings = [name for name in text or whole if names_a_recording(name)]
        if nested_in(columns, names, recordings, share=1):
            return names
    return text or whole


def _names(columns: pl.DataFrame, labels: list[str], prefix: str = "") -> pl.Series:
    """A bare number is named after its column, which also keeps `-1` from reading as a formula."""

    def named(label: str) -> pl.Expr:
        text = pl.col(label).cast(pl.String).str.strip_chars()
        number = text.str.contains(r"^[-+][\d.]+$").any() | (columns.schema[label] != pl.String)
        return pl.when(number).then(pl.lit(f"{prefix or label}=") + text).otherwise(text)

    parts = list(map(named, labels))
    names = columns.select(pl.concat_str(parts, separator=" / ")).to_series()
    apart = columns.select(part.alias(str(at)) for at, part in enumerate(parts))
    if names.n_unique() < apart.n_unique():
        raise InputError(
            f"Two classes of {', '.join(labels)} get one name. Take ' / ' out of them."
        )
    for name in names.unique():
        try:
            check_teammate_name(name)
        except ValueError as error:
            raise InputError(f"The label {name[:120]!r} cannot be used: {error}.") from None
    return names


def _checked(rows: pl.DataFrame, source: Origin) -> pl.DataFrame:
    if "episode_return" in rows.columns and not rows["episode_return"].count():
        rows = rows.drop("episode_return")
    if "episode_return" in rows.columns:
        unknown = rows["episode_return"].is_finite().not_().fill_null(True)
        source.refuse_any(
            unknown, "has a return that is NaN or missing, and all or none must have one"
        )
        rows = rows.with_columns(narrowed(rows["episode_return"]))
    if "episode_id" in rows.columns:
        source.refuse_any(~rows["episode_id"].is_first_distinct(), "repeats an episode_id")
    if "split" in rows.columns:
        split = (
            rows["split"].cast(pl.String).str.strip_chars().str.to_lowercase().replace(_SPELLINGS)
        )
        source.refuse_any(~split.is_in(SPLITS), "has a split other than train, val or test")
        rows = rows.with_columns(split=split)
    return rows


def narrowed(numbers: pl.Series) -> pl.Series:
    """The numbers as 32 bits, unless that would change one."""
    return numbers.cast(pl.Float32) if fits_float32(numbers.to_numpy()) else numbers
