"""Fills a template. A page is one file: no script, and nothing that it would have to fetch."""

import base64
import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from unlearnd.contracts.base import decimals_for
from unlearnd.contracts.resources import Job
from unlearnd_service.reports import words

_STYLE = (files(__package__) / "templates/report.css").read_text(encoding="utf-8")
STYLE_SOURCE = f"'sha256-{base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()}'"
POLICY = (
    f"default-src 'none'; style-src {STYLE_SOURCE}; img-src data:; base-uri 'none'; "
    "form-action 'none'"
)
"""The Content-Security-Policy. The page embeds it too, so that it holds for a saved copy."""

_NOT_MEASURED = "\N{EN DASH}"


@dataclass(frozen=True)
class PageContext:
    """What a page says beside the signed report. It is looked up anew each time."""

    job: Job
    model_name: str | None = None
    class_names: tuple[str, ...] = ()
    anonymous: bool = False
    """Whether the reader asked for a copy without names, points and pictures."""


def _formatter(pattern: str) -> Callable[[object], str]:
    """Returns a filter that formats a value by the pattern, and None as a dash."""
    return lambda value: _NOT_MEASURED if value is None else pattern.format(value)


def _amount(value: float | None, like: float | None = None) -> str:
    """Writes an error, whose unit may be of any size, with the decimals that suit `like`."""
    if value is None:
        return _NOT_MEASURED
    return f"{value:,.{decimals_for(like or value, 3)}f}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return _NOT_MEASURED
    if seconds >= 120:
        return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"


def _counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def _prose(text: str) -> Markup:
    """Escapes a message, and turns the names in its backticks into `<code>`."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def setting(value: object) -> str:
    """Formats a parameter's value for display."""
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


_templates = Environment(
    loader=PackageLoader(str(__package__)),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"style": Markup(_STYLE), "policy": POLICY, "words": words}
_templates.filters |= {
    "percent": _formatter("{:.1%}"),
    "figure": _formatter("{:.3f}"),
    "amount": _amount,
    "duration": _duration,
    "moment": _formatter("{:%Y-%m-%d %H:%M:%S} UTC"),
    "counted": _counted,
    "prose": _prose,
    "setting": setting,
}


def render(template: str, context: PageContext, **values: object) -> str:
    """Renders a template to HTML."""
    return _templates.get_template(template).render(context=context, job=context.job, **values)
