"""Self-contained HTML pages. A template extends templates/base.html, and its values are always escaped."""

import base64
from datetime import date
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from napari_emmil.store.files import write_bytes


def write_page(path: Path, template: str, **values: object) -> None:
    page = _TEMPLATES.get_template(template).render(
        version=version("napari-emmil"), today=date.today().isoformat(), **values
    )
    write_bytes(path, page.encode(errors="replace"))


def data_uri(content: bytes, kind: str) -> str:
    """For the `src` of an image of that kind: jpeg, png or svg+xml."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def percent(share: float) -> str:
    """Rounding never turns a likely answer into a certain one."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if share > 0.99 else f"{share:.0%}"


_TEMPLATES = Environment(
    loader=PackageLoader("napari_emmil.export"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["percent"] = percent
