"""Fills in the page's templates. They escape every value, so what a visitor typed stays text."""

from base64 import b64encode
from pathlib import Path

import jinja2

TEMPLATES = Path(__file__).with_name("templates")
NEGLIGIBLE = 0.001  # A lower probability is not worth a figure.


def _percent(probability: float) -> str:
    return f"{probability:.1%}" if probability >= NEGLIGIBLE else f"under {NEGLIGIBLE:.1%}"


def _jpeg_url(picture: bytes) -> str:
    return f"data:image/jpeg;base64,{b64encode(picture).decode()}"


_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_environment.filters["percent"] = _percent
_environment.filters["jpeg_url"] = _jpeg_url


def render(template: str, **values: object) -> str:
    return _environment.get_template(template).render(**values)


def read(template: str) -> str:
    """A script or a style sheet, as it is."""
    return (TEMPLATES / template).read_text(encoding="utf-8")
