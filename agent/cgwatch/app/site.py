"""Where a command looks, and at which pods. A command is written once, for one node and for a cluster alike."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

from cgwatch.app.address import addressed
from cgwatch.app.observer import Observer
from cgwatch.app.reader import NodeReader
from cgwatch.app.span import When
from cgwatch.kube.kubectl import Kubectl
from cgwatch.kube.selection import PodQuery, Selection
from cgwatch.model.frame import Focus
from cgwatch.model.past import Past, PastQuery
from cgwatch.sources.fanout import Answers

T = TypeVar("T")


class PodAt(NamedTuple):
    """A pod, and the node to ask about it."""

    node: str
    namespace: str | None
    name: str | None  # without Kubernetes, a cgroup's path; None is the whole node

    def focus(self, container: str | None = None, capture_s: float = 0.0) -> Focus:
        return Focus(self.namespace, self.name, container, float(capture_s))  # msgspec cannot send a Duration


class Site:
    """The one node that `reader` reads. `Fleet` is the same for the agents of a cluster."""

    def __init__(self, reader: NodeReader, query: PodQuery, context: str | None = None) -> None:
        self.reader = reader
        self.typed_query = query
        self.kubectl = Kubectl(reader.config.settings.kubeconfig, context)
        self.observer = reader.observer
        self.selects_down_pods = False  # a command that can answer for them sets this before it selects

    def close(self) -> None:
        """End whatever was started in order to reach the nodes."""

    @property
    def selection(self) -> Selection:
        return Selection(None, self.typed_query.namespace)

    def ask(self, question: Callable[[NodeReader], T], nodes: Iterable[str] | None = None) -> Answers[T]:
        """The answer of each of these nodes, or else of each node of the selection."""
        return Answers({"": question(self.reader)}, [])

    def ask_one(self, node: str, question: Callable[[NodeReader], T]) -> T:
        """One node's answer. It is asked on this thread, where a command may draw and take signals."""
        return question(self.reader)

    def follow(self, question: Callable[[NodeReader], Iterable[T]]) -> Iterator[Answers[T]]:
        """The latest answer of each node, again whenever one has news."""
        return (Answers({"": each}, []) for each in question(replace(self.reader, observer=Observer())))

    def one_pod(self) -> PodAt:
        """The pod for a command that can look at only one."""
        namespace, name = self.typed_query.namespace, self.typed_query.target
        if name and not name.startswith("/"):
            prefix, _, name = name.rpartition("/")
            namespace = namespace if prefix in ("", "pod", "pods", "po") else prefix
        return PodAt("", namespace, name)

    def one_node(self, when: When) -> PodAt:
        """The node for a command that can look at only one, with the pod that it was chosen for, if any."""
        return self.one_pod()

    def past_query(self, step_s: float | None = None) -> PastQuery:
        """The pods to ask a history about. Each node fills in the span, by its own clock."""
        return PastQuery(namespace=self.typed_query.namespace, step_s=step_s)

    def past_nodes(self) -> set[str] | None:
        """The nodes whose history may know those pods."""
        return None

    def pasts(self, when: When, step_s: float | None = None) -> Answers[Past]:
        query = self.past_query(step_s)
        return self.ask(lambda reader: reader.past(when, query), self.past_nodes())

    def addressed(self, result: T) -> T:
        """The result, with this cluster named in each of its kubectl commands. Every command ends with this."""
        return addressed(result, self.kubectl.cluster_flags())
