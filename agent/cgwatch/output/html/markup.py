"""Elements built as a tree, so that no string from a pod can become markup."""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, tostring

from cgwatch.model.text import printable

Content = Element | str | None


def tag(name: str, /, *children: Content, **attributes: str | float) -> Element:
    """Build an element, leaving out children that are None. `class_` is written class, and `aria_label` aria-label."""
    element = Element(name)
    for key, value in attributes.items():
        element.set(key.rstrip("_").replace("_", "-"), printable(value) if isinstance(value, str) else f"{value:.1f}")
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child is not None and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child is not None:
            element.text = (element.text or "") + printable(child)
    return element


def prose(text: str) -> list[Content]:
    """Return a sentence's parts, with what it quotes in backticks set as code."""
    return [tag("code", part) if index % 2 else part for index, part in enumerate(re.split("`([^`]+)`", text))]


def pairs(labelled: Iterable[tuple[str, str]]) -> Element:
    return tag("dl", *(tag("div", tag("dt", name), tag("dd", *prose(value))) for name, value in labelled))


def table(headings: Sequence[str], rows: Iterable[Sequence[Content]]) -> Element:
    """Each cell carries its heading, which a narrow screen shows in place of the table's head."""
    cells = ((tag("td", cell, data_label=name) for name, cell in zip(headings, row, strict=True)) for row in rows)
    head = tag("thead", tag("tr", *(tag("th", each) for each in headings)))
    return tag("table", head, tag("tbody", *(tag("tr", *each) for each in cells)))


def document(title: str, stylesheet: str, script: str, *body: Content) -> str:
    """Return a whole page. Its policy lets the browser fetch nothing, and run no script but this one."""
    style, code = Element("style"), Element("script")
    style.text, code.text = stylesheet, script
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        style,
    )
    html = tag("html", head, tag("body", *body, code), lang="en")
    return f"<!doctype html>\n{tostring(html, 'unicode', method='html')}\n"
