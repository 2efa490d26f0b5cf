"""Filling a page's template. Values are escaped, since names come from users' files."""

from pathlib import Path
from typing import Any

import jinja2

from invar._utils.files import write_text
from invar.version import __version__


def write_page(path: Path, template: str, **values: Any) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    write_text(path, templates.get_template(template).render(version=__version__, **values))
