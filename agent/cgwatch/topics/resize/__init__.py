"""Does the kernel hold what the pod declares, and did the program notice?"""

from cgwatch.topics.base import Check, PodCheck, Topic
from cgwatch.topics.resize import drift, runtime, waiting
from cgwatch.topics.resize.agreement import with_one_change_each
from cgwatch.topics.resize.meter import advance_resizes, end_resizes
from cgwatch.topics.resize.verification import with_verifications
from cgwatch.topics.shared.landing.settings import ResizeSettings
from cgwatch.topics.shared.landing.state import ResizeHistory

CHECKS: tuple[Check, ...] = (
    PodCheck("limits", drift.REASONS, drift.check_drift, wakes_on="limits"),
    PodCheck("resize", waiting.REASONS, waiting.check_waiting, wakes_on="limits"),
)

TOPIC = Topic(
    name="resize",
    title="limits and resizes",
    settings=ResizeSettings,
    states=(ResizeHistory,),
    advance_pod=advance_resizes,
    advances_on="limits",
    end_pod=end_resizes,
    checks=(*CHECKS, *runtime.CHECKS),
    complete=lambda report, node, question: with_verifications(with_one_change_each(report, node), node, question),
)
