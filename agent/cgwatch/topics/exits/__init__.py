"""Why did a container stop? This makes no findings: Kubernetes already reports exits."""

from cgwatch.topics.base import Topic
from cgwatch.topics.exits.diagnosis import diagnose, is_active
from cgwatch.topics.exits.meter import Exits, advance_exits

TOPIC = Topic(
    name="exits",
    states=(Exits,),
    advance_pod=advance_exits,
    diagnose=diagnose,
    is_active=is_active,
    only_explains=True,
    stopping_reasons=("ContainerDown",),
    causes={
        "ContainerDown": {
            "crash-loop": "the program keeps exiting by itself; there was no OOM kill",
            "crashed": "the program exited by itself; there was no OOM kill",
            "failed": "the program exited with an error; there was no OOM kill",
            "killed": "something sent it SIGKILL",
            "liveness-probe": "most likely, its liveness probe timed out while it was stalled",
            "evicted": "the kubelet evicted the pod",
        },
    },
)
