"""The series that a query covers, and how it is cut into smaller ones when the server finds it too large."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cgwatch.model.errors import UserError
from cgwatch.prometheus.client import InstantSample, Prometheus, TooLargeError

ContainerKey = tuple[str, str, str]
"""Namespace, pod and container."""

_ALPHABET = "0123456789abcdefghijklmnopqrstuvwxyz-."
_MOST_CUT_CHARACTERS = 3
_MOST_NAMED_PODS = 300


class SeriesScope(NamedTuple):
    labels: tuple[tuple[str, str], ...] = ()  # those that choose the cluster
    namespaces: tuple[str, ...] = ()  # empty for all
    pod_prefixes: tuple[str, ...] = ()  # empty for all
    pods: tuple[str, ...] = ()  # whole names; empty for all
    endings: tuple[str, ...] = ()  # the characters that a name may have in its last place, in the one before, ...

    def of_pods(self, names: Iterable[str]) -> "SeriesScope":
        """Narrow the scope to these pods, unless they are too many to name in a query."""
        pods = tuple(sorted(set(names)))
        return self._replace(pods=pods, pod_prefixes=()) if len(pods) <= _MOST_NAMED_PODS else self

    def label_matchers(self) -> list[str]:
        return [f"{label}={json.dumps(value)}" for label, value in self.labels]

    def matchers(self, name_label: str = "pod") -> str:
        """The label matchers of a selector. `name_label` is the label that holds the object's name."""
        terms = self.label_matchers()
        terms.append(f"namespace=~{_any_of(self.namespaces)}" if self.namespaces else 'namespace!=""')
        if self.pod_prefixes and name_label == "pod":
            terms.append(f"pod=~{_any_of(self.pod_prefixes, '.*')}")
        if self.pods:
            terms.append(f"pod=~{_any_of(self.pods)}")
        for place, characters in enumerate(self.endings):
            pattern = f".*[{re.escape(characters)}]{'.' * place}"
            if place and _ALPHABET[0] in characters:  # a name too short to have this place must be in one half
                pattern += f"|.{{1,{place}}}"
            terms.append(f"{name_label}=~{json.dumps(pattern)}")
        return ",".join(terms)

    def halves(self) -> list["SeriesScope"]:
        """Two scopes that share no series and miss none; or none, if this cannot be cut."""
        if len(self.pods) > 1:
            return [self._replace(pods=self.pods[start::2]) for start in (0, 1)]
        if len(self.namespaces) > 1:
            middle = len(self.namespaces) // 2
            return [self._replace(namespaces=part) for part in (self.namespaces[:middle], self.namespaces[middle:])]
        endings = self.endings
        if not endings or len(endings[-1]) == 1:
            endings += (_ALPHABET,)
        if len(endings) > _MOST_CUT_CHARACTERS:
            return []
        return [self._replace(endings=(*endings[:-1], endings[-1][start::2])) for start in (0, 1)]


class Queries:
    """Asks for a scope in as few parts as the server allows. Threads may share one."""

    def __init__(self, server: Prometheus) -> None:
        self.server = server
        self._refused: set[tuple[str, SeriesScope]] = set()

    def ask(self, template: str, scope: SeriesScope, wall_s: float, name_label: str = "pod") -> list[InstantSample]:
        """An instant query, in which each `$` stands for the scope's matchers."""
        halves = scope.halves()
        if (template, scope) not in self._refused:
            try:
                return self.server.query(template.replace("$", scope.matchers(name_label)), wall_s)
            except TooLargeError:
                if not halves:
                    raise
                self._refused.add((template, scope))
        return [sample for half in halves for sample in self.ask(template, half, wall_s, name_label)]

    def by_container(self, template: str, scope: SeriesScope, wall_s: float) -> dict[ContainerKey, float]:
        """The same, for a query that gives one value for each container."""
        return {container_key(labels): value for labels, value in self.ask(template, scope, wall_s)}


def container_key(labels: dict[str, str]) -> ContainerKey:
    """The container that a series is about. Every query asks for a namespace, so a series without one is refused."""
    if "namespace" not in labels:
        raise UserError("Prometheus sent a series without the label `namespace`; does a proxy rename or drop it?")
    return labels["namespace"], labels.get("pod", ""), labels.get("container", "")


def _any_of(names: Sequence[str], suffix: str = "") -> str:
    return json.dumps("|".join(re.escape(name).replace(r"\-", "-") + suffix for name in names))
