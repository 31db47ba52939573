"""The lists in the docs that are made from the code. `python -m tools.generate.reference` rewrites them.

They hold only names. `--help` says what a setting means, and the HELP line of /metrics what a series means.
"""

import re
import textwrap
from collections import defaultdict
from pathlib import Path

from cgwatch.config.schema import settings_named
from cgwatch.topics.catalog import NODE_SERIES, POD_SERIES, SERIES

DOCS = Path(__file__).parents[2] / "docs"


def _item(title, names):
    """Return one item of a Markdown list, with the names as code."""
    text = f"- {title} " + ", ".join(f"`{name}`" for name in names)
    return textwrap.fill(text, 130, subsequent_indent="  ", break_on_hyphens=False)


def _settings():
    sections = defaultdict(list)
    for setting in settings_named():
        section, _, name = setting.key.partition(".")
        sections[f"`{section}`:" if name else "At the top:"].append(name or section)
    return [_item(title, names) for title, names in sections.items()]


def _series():
    always = [each.name for each in SERIES if each.level == "standard"]
    sometimes = [each.name for each in SERIES if each.level != "standard" and each.standard_if]
    rest = [each.name for each in SERIES if each.name not in (*always, *sometimes)]
    return [
        "## `standard`, the default\n",
        _item("`cgwatch_container_` +", always),
        _item("Only with burst, many open files or blocked threads:", sometimes),
        _item("`cgwatch_pod_` +", (each.name for each in POD_SERIES)),
        _item("`cgwatch_node_` +", (each.name for each in NODE_SERIES)),
        "\n## `full`\n",
        _item("`cgwatch_container_` +", rest),
    ]


LISTS = {"configuration.md": _settings, "metrics.md": _series}


def refreshed(name):
    """Return the page's text with its generated part made again."""
    lines = "\n".join(LISTS[name]())
    return re.sub(
        r"(?s)(<!-- made from the code -->\n).*(<!-- end -->)",
        lambda m: f"{m[1]}{lines}\n{m[2]}",
        (DOCS / name).read_text(),
    )


if __name__ == "__main__":
    for page in LISTS:
        (DOCS / page).write_text(refreshed(page))
