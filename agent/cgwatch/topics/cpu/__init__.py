"""Is a container held back by a CPU quota, or waiting for a CPU, and why?"""

from cgwatch.topics.base import Check, PodCheck, Topic
from cgwatch.topics.cpu.check import EVERY_S, REASONS, check_stalls
from cgwatch.topics.cpu.counters import COUNTERS, USE
from cgwatch.topics.cpu.diagnosis import diagnose_for_report, is_active
from cgwatch.topics.cpu.explain.examiner import CpuExaminer
from cgwatch.topics.cpu.meter import advance_cpu, cpu_totals
from cgwatch.topics.cpu.series import SERIES
from cgwatch.topics.cpu.settings import CpuSettings
from cgwatch.topics.shared.cpu_window import CpuMeter

CHECKS: tuple[Check, ...] = (
    PodCheck("cpu-stall", REASONS, check_stalls, wakes_on="activity", every_s=EVERY_S, settled_every_s=10.0),
)

TOPIC = Topic(
    name="cpu",
    title="CPU",
    settings=CpuSettings,
    states=(CpuMeter,),
    advance_pod=advance_cpu,
    totals=cpu_totals,
    checks=CHECKS,
    diagnose=diagnose_for_report,
    is_active=is_active,
    examiner=CpuExaminer,
    series=SERIES,
    counters=COUNTERS,
    plots=(USE,),
    causes={
        "CPUThrottled": {
            "limit-too-low": "it wants more CPU than its limit allows",
            "spikes": "short spikes of work use up its CPU quota, although its average fits",
            "too-many-threads": "its threads use up the CPU quota together, early in each period",
            "too-many-workers": "its workers use up the CPU quota together, early in each period",
            "pod-limit": "the pod's CPU limit holds it, not its own",
            "redundant-quota": "a CPU quota throttles it although it has CPUs of its own",
        },
        "CPUContended": {None: "other work on the node takes the CPUs that it waits for"},
        "GILBound": {None: "its interpreter runs one thread at a time, so it cannot use its limit"},
    },
)
