"""Why is a container down or not ready, or why does it keep dying?"""

from cgwatch.model.finding import DOWN
from cgwatch.topics.base import PodCheck, Topic
from cgwatch.topics.exits.check import check_down
from cgwatch.topics.exits.diagnosis import diagnose, is_active
from cgwatch.topics.exits.listeners import LISTENERS
from cgwatch.topics.exits.meter import Exits, advance_exits
from cgwatch.topics.exits.rlimits import RLIMITS

TOPIC = Topic(
    name="exits",
    title="restarts",
    states=(Exits,),
    collectors=(LISTENERS, RLIMITS),
    advance_pod=advance_exits,
    checks=(PodCheck("down", (DOWN,), check_down, wakes_on="limits", every_s=3.0),),
    diagnose=diagnose,
    is_active=is_active,
    only_explains=True,
    stopping_reasons=(DOWN,),
    causes={
        DOWN: {
            "stalled-start": "a stall makes its start outlast its probe, so the kubelet kills it",
            "slow-start": "its probe allows less time than it takes to open its port, so the kubelet kills it",
            "probe-port": "its probe asks where nothing listens, so the kubelet kills it",
            "liveness-probe": "most likely, its liveness probe timed out while it was stalled",
            "probe-failed": "its probe fails, so the kubelet kills it",
            "readiness-probe": "most likely, its readiness probe times out because it is stalled",
            "start-up": "its memory limit is too low for the runtime to start it",
            "heap-full": "most likely, it ran out of heap",
            "volume-full": "most likely, a volume is full",
            "exhausted": "it ran out of something that has a limit, such as descriptors or threads",
            "evicted": "the kubelet evicted the pod",
            "volume-limit": "the kubelet evicted the pod, because an emptyDir outgrew its sizeLimit",
            "storage-limit": "the kubelet evicted the pod, because it outgrew its ephemeral-storage limit",
            "own-disk-use": "the kubelet evicted the pod, which used much of the node's disk",
            "node-disk": "the kubelet evicted the pod, because the node's disk is full",
            "node-memory": "the kubelet evicted the pod, because the node is short of memory",
            "crash-loop": "the program keeps exiting by itself; there was no OOM kill",
            "crashed": "the program exited by itself; there was no OOM kill",
            "failed": "the program exited with an error; there was no OOM kill",
            "killed": "something sent it SIGKILL",
        },
    },
)
