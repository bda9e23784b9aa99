"""Rendering of templates to self-contained HTML, whose content security policy allows only its own style and script."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from molclustdb.report.canvas import format_number, format_percent
from molclustdb.results.formatting import escape_control_characters, format_cell, format_count, truncate_text


def render_page(template_name: str, script_names: Sequence[str], **variables: Any) -> str:
    """Render `template_name` with `variables`. The style sheet is inlined, and `script_names` as one module."""
    style = _read_asset("page.css")
    script = "\n".join(map(_read_asset, script_names))
    policy = (
        f"default-src 'none'; img-src data:; style-src '{_compute_hash_source(style)}'; "
        f"script-src '{_compute_hash_source(script)}'; base-uri 'none'; form-action 'none'"
    )
    template = _get_environment().get_template(template_name)
    return template.render(style=Markup(style), script=Markup(script), content_security_policy=policy, **variables)


def render_fragment(template_name: str, **variables: Any) -> str:
    """Render `template_name`, which is part of a page and uses no style sheet or script, with `variables`."""
    return _get_environment().get_template(template_name).render(**variables)


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    environment.filters.update(
        format_cell=format_cell,
        format_count=format_count,
        format_decimal=_format_decimal,
        format_integer="{:,}".format,
        format_number=format_number,
        format_percent=format_percent,
        truncate_text=truncate_text,
    )
    environment.globals["version"] = version("molclustdb")
    return environment


def _format_decimal(value: float | None, decimal_count: int = 2) -> str:
    return "–" if value is None else f"{value:.{decimal_count}f}"


def _read_asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


def _compute_hash_source(text: str) -> str:
    """Return the source expression with which a content security policy allows the inline `text`."""
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
