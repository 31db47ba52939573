"""The tables in the docs that are made from the code. `python -m tools.generate.reference` rewrites them."""

import re
from pathlib import Path

from cgwatch.config.schema import settings_named
from cgwatch.model.settings.base import Duration
from cgwatch.model.text import format_duration
from cgwatch.output.series import FULL, STANDARD
from cgwatch.topics.catalog import NODE_SERIES, POD_SERIES

DOCS = Path(__file__).parents[2] / "docs"


def _default(setting):
    value = setting.default
    if setting.kind == "nested" or value in (None, ()):
        return ""
    if isinstance(value, tuple):
        return ", ".join(f"`{item}`" for item in value)
    shown = format_duration(value) if isinstance(value, Duration) else value
    return f"`{str(shown).lower() if isinstance(value, bool) else shown}`"


def _settings():
    yield from ("| Key | Default | Meaning |", "|---|---|---|")
    for setting in settings_named():
        choices = f": {setting.metavar[1:-1].replace(',', ', ')}" if setting.metavar.startswith("{") else ""
        only = "; file only" if setting.kind == "nested" else ""
        meaning = setting.description.replace("|", "\\|")
        yield f"| `{setting.key}` | {_default(setting)} | {meaning}{choices}{only} |"


def _series():
    yield from ("| `cgwatch_container_` + | Level | Meaning |", "|---|---|---|")
    standard = {family.name for family in STANDARD}
    for family in FULL:
        some = "standard, with burst" if "burst" in family.name else "standard, where of note"
        level = "standard" if family in STANDARD else some if family.name in standard else "full"
        yield f"| `{family.name}` | {level} | {family.help} |"
    yield from ("", "| Of pods and the node, all `standard` | Meaning |", "|---|---|")
    for prefix, families in (("pod", POD_SERIES), ("node", NODE_SERIES)):
        yield from (f"| `cgwatch_{prefix}_{family.name}` | {family.help} |" for family in families)


TABLES = {"configuration.md": _settings, "metrics.md": _series}


def refreshed(name):
    table = "\n".join(TABLES[name]())
    return re.sub(
        r"(?s)(<!-- made from the code -->\n).*(<!-- end -->)",
        lambda m: f"{m[1]}{table}\n{m[2]}",
        (DOCS / name).read_text(),
    )


if __name__ == "__main__":
    for page in TABLES:
        (DOCS / page).write_text(refreshed(page))
