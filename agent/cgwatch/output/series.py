"""The series of each container and pod. Their text is kept between scrapes, and remade only for rows that changed."""

import math
from collections.abc import Iterable, Mapping, Sequence

from cgwatch.model.finding import Subject
from cgwatch.model.report import Row
from cgwatch.model.series import Family
from cgwatch.model.text import printable
from cgwatch.topics.catalog import POD_SERIES, SERIES


def _at_standard(family: Family) -> Family:
    if (applies := family.standard_if) is None:
        return family
    return family._replace(value=lambda row: family.value(row) if applies(row) else None)


STANDARD = tuple(_at_standard(family) for family in SERIES if family.level == "standard" or family.standard_if)
FULL = SERIES
FULL_POD = tuple(family for family in SERIES if family.for_pods) + POD_SERIES


def subject_labels(subject: Subject) -> dict[str, str]:
    """Return a subject's labels.

    None holds a path or an id, so a cgroup without a pod is named only if it is a systemd unit.
    """
    unit = (subject.cgroup or "").rpartition("/")[2]
    is_named = unit.endswith((".service", ".slice")) and "kubepods" not in unit
    values = subject.namespace, subject.pod, unit if is_named else subject.container
    return {name: printable(value or "") for name, value in zip(("namespace", "pod", "container"), values, strict=True)}


class SeriesText:
    """Renders the series of many rows, and caches the text of rows that have not changed. It is not thread-safe."""

    def __init__(self, prefix: str, families: Sequence[Family]) -> None:
        self._prefix = prefix
        self._families = families
        self._cache: dict[Subject, tuple[Row, str, list[str]]] = {}  # the row, its labels, and a value per family

    def render(self, rows: Iterable[Row], openmetrics: bool) -> str:
        if not self._families:
            return ""
        self._cache = {row.subject: self._entry(row) for row in rows}
        # Two pods can share a name for a moment, and two units anywhere. A repeated series would spoil the scrape.
        values_by_labels = {labels: values for _, labels, values in self._cache.values() if labels}
        parts: list[str] = []
        for index, family in enumerate(self._families):
            name = self._prefix + family.name
            lines = [labels + values[index] for labels, values in values_by_labels.items() if values[index]]
            if lines:
                declared = name.removesuffix("_total") if openmetrics else name
                kind = "counter" if name.endswith("_total") else "gauge"
                parts += (f"# HELP {declared} {family.help}\n# TYPE {declared} {kind}\n", name, name.join(lines))
        return "".join(parts)

    def _entry(self, row: Row) -> tuple[Row, str, list[str]]:
        cached = self._cache.get(row.subject)
        if cached and cached[0] is row:
            return cached
        labels = cached[1] if cached else _label_text(row.subject)
        return row, labels, [_value_text(family.value(row)) for family in self._families]


def gauge_text(name: str, help_text: str, labels: Sequence[str], values: Mapping[tuple[str, ...], float]) -> str:
    """Return a gauge with a series for each tuple of label values. The library takes ten times as long for it."""
    lines = (f"{name}{_braced(sorted(zip(labels, key, strict=True)))}{value:.1f}\n" for key, value in values.items())
    return f"# HELP {name} {help_text}\n# TYPE {name} gauge\n{''.join(lines)}"


def _label_text(subject: Subject) -> str:
    return _braced([pair for pair in subject_labels(subject).items() if pair[1]])


def _braced(labels: Sequence[tuple[str, str]]) -> str:
    escaped = [(name, value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")) for name, value in labels]
    pairs = ",".join([f'{name}="{value}"' for name, value in escaped])
    return pairs and f"{{{pairs}}} "


def _value_text(value: float | None) -> str:
    return "" if value is None else "+Inf\n" if value == math.inf else f"{value}\n"
