"""Can a container still start a process or a thread?"""

from cgwatch.model.series import Family, of_sample
from cgwatch.topics.base import NodeCheck, PodCheck, Topic
from cgwatch.topics.pids.checks import check_node, check_pod, diagnose, is_active
from cgwatch.topics.pids.meter import Tasks, advance_tasks, follows_tasks

TOPIC = Topic(
    name="pids",
    title="tasks",
    states=(Tasks,),
    advance_pod=advance_tasks,
    advances_on="non_cpu",
    follows=follows_tasks,
    checks=(
        PodCheck("pids", ("PidsExhausted",), check_pod, wakes_on="non_cpu", every_s=4),
        NodeCheck("node-pids", ("PidsExhausted",), check_node),
    ),
    diagnose=diagnose,
    is_active=is_active,
    series=(
        Family("tasks", "Threads and processes.", of_sample("pids_current")),
        Family("tasks_max", "Its own pids.max.", of_sample("pids_max")),
        Family("tasks_refused_total", "Forks and new threads that a pids.max refused.", of_sample("pids_refusals")),
    ),
    stopping_reasons=("PidsExhausted",),
    causes={
        "PidsExhausted": {
            "container-limit": "its own limit on processes and threads",
            "pod-limit": "the pod's limit on processes and threads",
            "node-limit": "the node's limit on processes and threads",
        },
    },
)
