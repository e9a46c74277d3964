"""Assembling the page, which is the same for the report and the viewer but for its data source."""

import json
from base64 import b64encode
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from cotd.data.style import CATEGORIES, COLOURS

ASSETS = files("cotd.viewer") / "assets"
POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:; form-action 'none'; "
    "base-uri 'none'; script-src 'unsafe-inline' data:"
)
SERVED_POLICY = f"{POLICY} 'self'; connect-src 'self'"


def format_json(value: Any) -> str:
    """With "<" escaped, user text cannot close a script element."""
    text = json.dumps(value, allow_nan=False, separators=(",", ":"), default=lambda x: x.item())
    return text.replace("<", "\\u003c")


def read_plotly() -> str:
    return (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")


def render_template(name: str, **context: Any) -> str:
    loader = jinja2.PackageLoader("cotd.viewer")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template(name).render(context)


def render_page(
    title: str, cohort: dict[str, Any], sections: str, embedded: dict[str, Any] | None = None
) -> str:
    """`embedded` has a report's records. Without it, the page requests them from its server."""
    # An import map of data URLs lets the scripts be ordinary modules within one file.
    scripts = sorted((ASSETS / "scripts").iterdir(), key=lambda file: file.name)
    sources = {file.name: b64encode(file.read_bytes()).decode() for file in scripts}
    modules = {f"viewer/{k}": f"data:text/javascript;base64,{v}" for k, v in sources.items()}
    data = {"cohort": cohort, "embedded": embedded, "colours": COLOURS, "categories": CATEGORIES}
    contents = {
        "style": (ASSETS / "page.css").read_text("utf-8"),
        "sections": sections,
        "import_map": format_json({"imports": modules}),
        "data": format_json(data),
        "plotly": read_plotly() if embedded else "",
    }
    return render_template(
        "page.html",
        title=title,
        cohort=cohort,
        is_report=embedded is not None,
        policy=POLICY if embedded else SERVED_POLICY,
        **{name: Markup(text) for name, text in contents.items()},
    )
