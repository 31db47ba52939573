"""Grades what `check` said of one case."""

import re

from .cases import CRASHES

_DEATHS = ("ContainerDown", "OOMKilled")
# These repeat the pod's status. They blame nothing.
_STATES = (
    *CRASHES,
    *("failed", "killed", "ended", "pod-ended", "not-started", "initializing", "runtime-error", "starting", "unready"),
    *("container-limit", "oom-killed", "job-failed", None),
)


def cause_of(finding):
    return finding["evidence"].get("kind") or finding["cause"]


def _text(finding):
    fix = finding["fix"] or {}
    return f"{finding['message']} {fix.get('text')} {fix.get('command')}"


def verdict(case, findings):
    """Right takes the cause, the words, and a warning exactly if the cause is in our field.

    One false cause spoils the answer. A true cause without the words or the severity counts as no cause named.
    """
    deaths = [each for each in findings if each["reason"] in _DEATHS]
    if not deaths:
        return "ALL-CLEAR"
    is_killed = case.is_killed or case.staged == "OOMKilled"
    for each in deaths:
        cause = cause_of(each)
        is_false_oom = each["reason"] == "OOMKilled" and not case.is_ours
        if is_false_oom or (cause not in case.causes and (cause not in _STATES or (is_killed and cause in CRASHES))):
            return "WRONG CAUSE"
    is_right = any(
        cause_of(each) in case.causes
        and re.search(case.words, _text(each))
        and (each["severity"] != "info") == case.is_ours
        for each in deaths
    )
    return "right" if is_right else "no cause named"
