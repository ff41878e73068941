"""Rendering `report.html`: the report stage's page, and the sections that other commands add."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path

import jinja2
from markupsafe import Markup

from bte_pipelines.progress import say
from bte_schemas.record import StudyRecord
from bte_storage import Study
from bte_storage.results import MANIFEST, Result
from bte_storage.study import REPORT

_SECTION = "section.html"
_END = b"</body>"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["base64"] = lambda data: base64.b64encode(data).decode()
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render_page(template: str, scripts: Sequence[str], **context: object) -> bytes:
    """A page in which only these scripts may run, and which may fetch nothing."""
    ours = [files(__package__) / "templates" / name for name in scripts]
    # Not `files("bokeh")`, which would import all of it for the sake of two files.
    bokeh = Path(str(distribution("bokeh").locate_file("bokeh/server/static/js")))
    library = [bokeh / name for name in ("bokeh.min.js", "bokeh-api.min.js") if scripts]
    sources = [path.read_text(encoding="utf-8") for path in [*library, *ours]]
    digests = [hashlib.sha256(source.encode()).digest() for source in sources]
    page = _TEMPLATES.get_template(f"{template}.html.jinja")
    return page.render(scripts=list(map(Markup, sources)), digests=digests, **context).encode()


def publish_section(result: Result, template: str, **context: object) -> None:
    section = _TEMPLATES.get_template(f"{template}.html.jinja").render(**context)
    result.folder.publish(_SECTION, section.encode())


def show_report(study: Study, record: StudyRecord) -> str:
    """Put the study's present report in place, and return where that is."""
    report = study.result("report", record.keys["report"])
    whole = {REPORT, MANIFEST}.isdisjoint(report.damaged())
    if not whole and report.sealed and study.folder.has(REPORT):
        say(
            "note",
            f"{report.folder.url()} is damaged. Run the study to bring its report up to date.",
        )
        return study.folder.url(REPORT)
    page = report.folder.read(REPORT) if whole else render_page("page", [], study=study.name)
    sections = [
        result.folder.read(_SECTION)
        for stage in ("place", "compare")
        for result in study.present_results(record, stage).values()
        if {_SECTION, MANIFEST}.isdisjoint(result.damaged())
    ]
    before, _, after = page.rpartition(_END)
    study.show_report(b"".join([before, *sections, _END, after]))
    return study.folder.url(REPORT)
