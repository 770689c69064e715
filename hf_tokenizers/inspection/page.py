"""The HTML view: a fragment for notebooks, and a page around it."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files

from ..terminal import as_text
from .spans import WHITESPACE_MARKS, Section, Span

_FAINT_MARKS = str.maketrans({mark: f"<i>{mark}</i>" for mark in WHITESPACE_MARKS.values()})
_HOVER_IDS = 24  # A browser cuts off a longer tooltip.
_LEGEND = (
    '<span class="token trained"><b>trained</b></span>'
    '<span class="token"><b>untrained</b></span>'
    '<span class="token added"><b>from the template</b></span>'
    '<span class="token control added"><b>control</b></span>'
    '<span class="token marker added"><b>marker</b></span>'
    "<span>{} space</span><span>{} newline</span><span>{} tab</span>"
).format(*WHITESPACE_MARKS.values())


def wrap_in_page(title: str, fragment: str) -> str:
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{_quote(title)}</title>
<body style="max-width: 72rem; margin: 1rem auto; padding: 0 1rem">
{fragment}
</body>
</html>
"""


def draw(title: str, summary: str, sections: Sequence[Section], notes: Sequence[str]) -> str:
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    # The two `ignore` classes stop Jupyter from typesetting text between dollar signs.
    lines = [
        f'<div class="hf-tokens tex2jax_ignore mathjax_ignore"><style>\n{style}</style>',
        f'<div class="top">{_draw_heading(title, summary)}<div class="key">{_LEGEND}</div></div>',
        *map(_draw_section, sections),
        *(f'<div class="note">{_quote(note)}</div>' for note in notes),
        "</div>",
    ]
    return "\n".join(lines)


def _quote(text: str) -> str:
    return escape(as_text(text).plain)


def _draw_heading(title: str, detail: str) -> str:
    return f'<div class="heading"><strong>{_quote(title)}</strong> {_quote(detail)}</div>'


def _draw_section(section: Section) -> str:
    heading = _draw_heading(section.title, section.detail)
    if not section.spans:
        return f'<div class="row">{heading}</div>'
    spans = "".join(_draw_span(span) + "<br>" * ("\n" in span.text) for span in section.spans)
    return f'<div class="part">{heading}<div class="tokens">{spans}</div></div>'


def _draw_span(span: Span) -> str:
    tokens = zip(span.ids[:_HOVER_IDS], span.pieces, strict=False)
    hover = [f"{token_id}: {_quote(piece)}" for token_id, piece in tokens]
    if len(span.ids) > _HOVER_IDS:
        hover.append(f"and {len(span.ids) - _HOVER_IDS:,} more")
    return '{}<span class="token {}" title="{}"><b>{}</b><small>{}</small></span>'.format(
        f'<span class="label">{span.label}</span>' if span.label else "",
        span.kind + " trained" * span.trained + " added" * span.is_added,
        "&#10;".join(hover),
        escape(span.visible_text).translate(_FAINT_MARKS),
        span.visible_ids,
    )
