"""Reads a namespace's LimitRanges and ResourceQuotas with the user's credentials."""

from collections.abc import Iterator
from typing import Any

from cgwatch.kube.kubectl import ForbiddenError, Kubectl
from cgwatch.model.field import resource_of
from cgwatch.model.quantity import parse_quantity, to_bytes, to_millicores
from cgwatch.recommend.bounds import Allowance, Bounds, Range
from cgwatch.rules.resize import NAMED_FIELDS


def read_bounds(kubectl: Kubectl, namespace: str) -> Bounds:
    """What the user may not list is left out. So are quotas with scopes, which may not cover the pod."""
    return bounds_of(_list(kubectl, "limitranges", namespace), _list(kubectl, "resourcequotas", namespace))


def bounds_of(limit_ranges: list[dict[str, Any]], quotas: list[dict[str, Any]]) -> Bounds:
    ranges = (each for item in limit_ranges for each in _ranges(item))
    allowances = (each for item in quotas for each in _allowances(item))
    return Bounds(tuple(ranges), tuple(allowances))


def _list(kubectl: Kubectl, kind: str, namespace: str) -> list[dict[str, Any]]:
    try:
        return kubectl.items(kind, namespace)
    except ForbiddenError:
        return []


def _amount(resource: str, quantity: str | None) -> int | None:
    return None if quantity is None else (to_millicores if resource == "cpu" else to_bytes)(quantity)


def _ranges(item: dict[str, Any]) -> Iterator[Range]:
    for each in item["spec"].get("limits") or ():
        for resource in ("cpu", "memory") if each["type"] in ("Pod", "Container") else ():
            least, most, ratio = (each.get(key, {}).get(resource) for key in ("min", "max", "maxLimitRequestRatio"))
            amounts = _amount(resource, least), _amount(resource, most), ratio and float(parse_quantity(ratio))
            yield Range(item["metadata"]["name"], each["type"] == "Pod", resource, *amounts)


def _allowances(item: dict[str, Any]) -> Iterator[Allowance]:
    spec, used = item["spec"], item.get("status", {}).get("used", {})
    if spec.get("scopes") or spec.get("scopeSelector"):
        return
    for key, hard in spec.get("hard", {}).items():
        if field := NAMED_FIELDS.get(key) or NAMED_FIELDS.get(f"requests.{key}"):
            total, taken = (_amount(resource_of(field), each) or 0 for each in (hard, used.get(key)))
            yield Allowance(item["metadata"]["name"], field, total - taken)
