"""Which findings people have asked not to hear of."""

from fnmatch import fnmatchcase

from cgwatch.model.finding import Reason
from cgwatch.model.pod import Pod
from cgwatch.model.selector import parse_selector
from cgwatch.model.settings import MuteRule

MUTE_ANNOTATION = "cgwatch/mute"


def is_muted(reason: Reason, pod: Pod | None, rules: tuple[MuteRule, ...]) -> bool:
    if pod and (asked := pod.annotations.get(MUTE_ANNOTATION)):
        words = asked.lower().replace(",", " ").split()
        if "*" in words or reason.lower() in words:
            return True
    return any(_applies(rule, reason, pod) for rule in rules)


def _applies(rule: MuteRule, reason: Reason, pod: Pod | None) -> bool:
    if rule.reasons and reason not in rule.reasons:
        return False
    if pod is None:
        return not (rule.namespace or rule.selector)
    return fnmatchcase(pod.namespace, rule.namespace or "*") and bool(pod.matches(parse_selector(rule.selector or "")))
