"""Reads a namespace's LimitRanges and ResourceQuotas with the user's credentials."""

from collections.abc import Iterator

from cgwatch.kube.kubectl import Kubectl
from cgwatch.kube.wire import Object, at
from cgwatch.model.field import resource_of
from cgwatch.model.quantity import parse_quantity, to_amount
from cgwatch.recommend.bounds import Allowance, Bounds, Range
from cgwatch.rules.resize import NAMED_FIELDS

BOUND_KINDS = ("limitranges", "resourcequotas")


def read_bounds(kubectl: Kubectl, namespace: str) -> Bounds:
    """Return the bounds that the user may list. Quotas with scopes are left out, since they may not cover the pod."""
    return bounds_of(*(kubectl.items_if_allowed(kind, namespace) or [] for kind in BOUND_KINDS))


def bounds_of(limit_ranges: list[Object], quotas: list[Object]) -> Bounds:
    ranges = (each for item in limit_ranges for each in _ranges(item))
    allowances = (each for item in quotas for each in _allowances(item))
    return Bounds(tuple(ranges), tuple(allowances))


def _ranges(item: Object) -> Iterator[Range]:
    for each in item["spec"].get("limits") or ():
        for resource in ("cpu", "memory") if each["type"] in ("Pod", "Container") else ():
            least, most, ratio = (at(each, key, resource) for key in ("min", "max", "maxLimitRequestRatio"))
            least, most = (text and to_amount(resource, text) for text in (least, most))
            ratio = ratio and float(parse_quantity(ratio))
            yield Range(item["metadata"]["name"], each["type"] == "Pod", resource, least, most, ratio)


def _allowances(item: Object) -> Iterator[Allowance]:
    spec, used = item["spec"], item.get("status", {}).get("used", {})
    if spec.get("scopes") or spec.get("scopeSelector"):
        return
    for key, hard in spec.get("hard", {}).items():
        if field := NAMED_FIELDS.get(key) or NAMED_FIELDS.get(f"requests.{key}"):
            total, taken = (to_amount(resource_of(field), each) for each in (hard, used.get(key, "0")))
            yield Allowance(item["metadata"]["name"], field, total - taken)
