"""The self-contained page."""

import base64
from collections.abc import Callable, Sequence

import jinja2

from reports.model.figure import Panel, panel_title
from reports.model.section import Section
from reports.model.table import Table


def page(
    title: str, subtitle: str, sections: Sequence[Section], svg: Callable[[Panel], bytes]
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["table"] = lambda item: isinstance(item, Table)
    environment.filters["picture"] = lambda panel: base64.b64encode(svg(panel)).decode()
    environment.filters["panel_title"] = panel_title
    environment.filters["kind"] = lambda panel: type(panel).__name__.lower()
    environment.filters["layout"] = lambda table: [
        (
            table.numeric(index),
            len(table.longest_tail(index).signs),
            table.longest_suffix(index).spread,
        )
        for index in range(len(table.columns))
    ]
    template = environment.get_template("page.html")
    return template.render(title=title, subtitle=subtitle, sections=sections)
