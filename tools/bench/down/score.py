"""The form of a case, and how what `check` said of it is graded.

Only its ContainerDown and OOMKilled findings count, so a case must die, be unready or fail to start. Each has one code:
its `kind` if it has one, else its cause. docs/down.md lists them. The first of these that holds is the verdict:

ALL-CLEAR       It has no such finding.
WRONG CAUSE     Some finding has a code that is neither in `causes` nor in _STATES, or says that a program which
                `is_killed` exits by itself, or is an OOM kill where the cause is not ours.
right           Some finding has a code in `causes`, matches `words`, and is above `info` exactly if `is_ours`.
no cause named  Anything else.
"""

import re
from typing import NamedTuple


class Case(NamedTuple):
    """One way to be down, with its answer. Its name must be unique over all rounds, and its pods' label `app`."""

    objects: list  # manifests: the workload or a bare pod, then what it needs. All cases share one namespace
    causes: tuple  # every code that is true of it, since any other that blames something is a wrong cause
    words: str  # a pattern that the finding's message, cure or command must match
    is_ours: bool = True  # the cause is a limit, a probe or a stall: a code that docs/down.md gives as a warning
    staged: str = ""  # a pattern that proves the fault: in its pods' status as JSON, its Events, or its logs
    is_killed: bool = False  # by the kubelet, the kernel or the runtime

    @property
    def name(self):
        return self.objects[0]["metadata"]["name"]


CRASHES = ("crash-loop", "crashed")
_DEATHS = ("ContainerDown", "OOMKilled")
# These repeat the pod's status. They blame nothing.
_STATES = (
    *CRASHES,
    *("failed", "killed", "ended", "pod-ended", "not-started", "initializing", "runtime-error", "starting", "unready"),
    *("container-limit", "oom-killed", "job-failed", None),
)


def name_of(finding):
    """Return the name of the finding's workload or bare pod, or None if it is about the node."""
    return finding["workload"]["name"] if finding["workload"] else finding["pod"]


def cause_of(finding):
    return finding["evidence"].get("kind") or finding["cause"]


def _text(finding):
    fix = finding["fix"] or {}
    return f"{finding['message']} {fix.get('text')} {fix.get('command')}"


def verdict(case, findings):
    """Return the grade of a case, given the findings about its workload."""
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
