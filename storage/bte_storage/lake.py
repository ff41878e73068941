"""A lake: a folder of studies."""

import os
import re
from contextlib import suppress

import fsspec
import polars as pl

from bte_schemas.errors import InputError, suggest
from bte_schemas.names import check_study_name
from bte_storage.folder import Folder
from bte_storage.replacement import SWAP, writing
from bte_storage.study import RECORD, STAGING, Study
from bte_storage.views import Views


class Lake:
    """`url` is a path or an fsspec URL, and defaults to `$BTE_LAKE`, then `./lake`."""

    def __init__(self, url: str | os.PathLike[str] | None = None) -> None:
        location = os.fspath(url or os.environ.get("BTE_LAKE") or "lake")
        if re.match(r"(?!hf:|file:)\w+://[^/@]*:[^@]*@", location):
            raise InputError("The lake's URL holds a password. Give it in the environment instead.")
        options = _s3_options() if location.startswith(("s3://", "s3a://")) else {}
        try:
            # A cached listing would miss the shards that workers write.
            fs, root = fsspec.url_to_fs(location, use_listings_cache=False, **options)
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot open the lake {location}: {error}.") from None
        self._folder = Folder(fs, root, staging="")
        if self._folder.local and fs.isfile(root):
            raise InputError(f"The lake {root} is a file. Give a folder.")

    @classmethod
    def of(cls, lake: "Lake | str | os.PathLike[str] | None") -> "Lake":
        return lake if isinstance(lake, Lake) else cls(lake)

    @property
    def url(self) -> str:
        return self._folder.url()

    def studies(self) -> list[str]:
        return [name for name in self._folder.children() if self._folder.has(f"{name}/{RECORD}")]

    def place(self, name: str) -> Study:
        """Where the study of this name is or would be."""
        try:
            root = self._folder.path(check_study_name(name))
        except ValueError as error:
            raise InputError(f"{error}.") from None
        return Study(name, Folder(self._folder.fs, root, staging=f"{root}/{STAGING}"))

    def holds_import(self, name: str) -> bool:
        with suppress(InputError):
            return bool(self.study(name).record().imported)
        return False

    def vacant(self, name: str, replace: bool) -> Study:
        """A place for a new study."""
        study = self.place(name)
        study.check_vacant(replace)
        return study

    def study(self, name: str) -> Study:
        study = self.place(name)
        if study.folder.has(SWAP):
            with writing(study):  # Which finishes the swap that a killed run began.
                pass
        if not study.exists:
            raise InputError(f"No study {name!r} in {self.url}. {suggest(name, self.studies())}")
        return study

    def views(self, study: str) -> Views:
        found = self.study(study)
        return Views(found, found.record())

    def table(self, study: str, name: str) -> pl.LazyFrame:
        """One of the study's views, under its present settings."""
        return self.views(study).frame(name)


Where = Lake | str | os.PathLike[str] | None


def _s3_options() -> dict[str, object]:
    """Named here, so that a worker whose environment lacks them never turns to Amazon's own."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION")  # botocore itself reads only AWS_DEFAULT_REGION.
    options = {"endpoint_url": endpoint, "client_kwargs": region and {"region_name": region}}
    return {name: value for name, value in options.items() if value}
