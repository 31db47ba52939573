"""Elements built as a tree, so that no string from a pod can become markup."""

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


def document(title: str, stylesheet: str, *body: Content) -> str:
    style = Element("style")
    style.text = stylesheet
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        style,
    )
    return f"<!doctype html>\n{tostring(tag('html', head, tag('body', *body), lang='en'), 'unicode', method='html')}\n"
