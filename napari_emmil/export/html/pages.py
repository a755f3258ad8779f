"""Self-contained HTML pages. A template extends templates/base.html, and its values are always escaped."""

import base64
from datetime import date
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from napari_emmil.store.files import write_bytes
from napari_emmil.text import percent


def write_page(path: Path, template: str, **values: object) -> None:
    page = _TEMPLATES.get_template(template).render(
        version=version("napari-emmil"), today=date.today().isoformat(), **values
    )
    write_bytes(path, page.encode(errors="replace"))


def data_uri(content: bytes, kind: str) -> str:
    """For the `src` of an image of that kind: jpeg, png or svg+xml."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


_TEMPLATES = Environment(
    loader=PackageLoader("napari_emmil.export"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["percent"] = percent
