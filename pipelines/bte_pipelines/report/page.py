"""Rendering `report.html`: the report stage's page, and the sections that other commands add."""

import base64
import hashlib
import re
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path

import jinja2
from markupsafe import Markup

from bte_pipelines.progress import say
from bte_schemas.names import slug
from bte_schemas.record import StudyRecord
from bte_storage import Study
from bte_storage.results import MANIFEST, Result
from bte_storage.study import REPORT

SECTION = "section.html"
_SECTION_STAGES = ("evaluate", "explain", "place", "compare")
_PLACE_OF_SECTIONS = re.compile(rb"<!-- sections -->|</body>(?=\s*</html>\s*$)")
"""An earlier bte's page has no mark for them."""
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["base64"] = lambda data: base64.b64encode(
    data if isinstance(data, bytes) else data.encode()
).decode()
_TEMPLATES.filters["file_name"] = lambda title: slug(
    "_".join(re.findall(r"\w+", title.lower().partition(", with 95%")[0])[:8])
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render_page(template: str, plots: bool = False, **context: object) -> bytes:
    """A page in which only its own scripts may run, and which may fetch nothing."""
    # Not `files("bokeh")`, which would import all of it for the sake of two files.
    bokeh = Path(str(distribution("bokeh").locate_file("bokeh/server/static/js")))
    library = [bokeh / name for name in ("bokeh.min.js", "bokeh-api.min.js") if plots]
    sources = [*(path.read_text(encoding="utf-8") for path in library), _bundled("main.js", set())]
    digests = [hashlib.sha256(source.encode()).digest() for source in sources]
    page = _TEMPLATES.get_template(f"{template}.html.jinja")
    return page.render(scripts=list(map(Markup, sources)), digests=digests, **context).encode()


def _bundled(module: str, included: set[str]) -> str:
    """A module with each import replaced by what it names, so all top-level names must differ."""
    if module in included:
        return ""
    included.add(module)
    source = (files(__package__) / "scripts" / module).read_text(encoding="utf-8")
    source = re.sub(r"(?m)^export ", "", source)
    return re.sub(
        r'(?m)^import [^;]+ from "\./(.+)";$', lambda found: _bundled(found[1], included), source
    )


def publish_section(result: Result, template: str, **context: object) -> None:
    section = _TEMPLATES.get_template(f"{template}.html.jinja").render(**context)
    result.folder.publish(SECTION, section.encode())


def page_of_section(result: Result) -> bytes:
    return _with_sections(
        render_page("page", study="bte", alone=True), [result.folder.read(SECTION)]
    )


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
    page = report.folder.read(REPORT) if whole else render_page("page", study=study.name)
    sections = [
        result.folder.read(SECTION)
        for stage in _SECTION_STAGES
        for result in study.present_results(record, stage).values()
        if {SECTION, MANIFEST}.isdisjoint(result.damaged())
    ]
    study.show_report(_with_sections(page, sections))
    return study.folder.url(REPORT)


def _with_sections(page: bytes, sections: list[bytes]) -> bytes:
    return _PLACE_OF_SECTIONS.sub(lambda mark: b"".join([*sections, mark[0]]), page, 1)
