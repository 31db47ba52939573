"""Advances each topic's state for the pods that a frame touched. A meter that raises costs one topic of one pod."""

from collections.abc import Sequence

from cgwatch.engine.failure import failure
from cgwatch.engine.mirror import Touched
from cgwatch.model.doubt import Skipped
from cgwatch.model.frame import Frame
from cgwatch.model.view import NodeView, PodView
from cgwatch.topics.base import Topic


class Meters:
    def __init__(self, topics: Sequence[Topic], node: NodeView) -> None:
        self._topics = topics
        self._node = node
        self.unsettled: dict[str, set[str]] = {topic.name: set() for topic in topics}
        self.followed: dict[str, set[str]] = {topic.name: set() for topic in topics}
        self.failures: dict[tuple[str, str | None], Skipped] = {}  # by topic, and the pod's key or None for the node

    def advance(self, frame: Frame, touched: Touched) -> None:
        """Also adds the active pods that a topic follows, or has not settled, to `touched.non_cpu`."""
        for keys in (*self.followed.values(), *self.unsettled.values()):
            touched.non_cpu |= keys & touched.activity
        if self.failures:  # that of a pod's end stands for one report
            kept = (None, *self._node.pods)
            self.failures = {job: each for job, each in self.failures.items() if job[1] in kept}
        for key, ended in touched.ended:
            for topic in self._topics:
                self._end_pod(topic, key, ended)
        for topic in self._topics:
            self._advance_node(topic, frame)
            self._advance_pods(topic, touched)

    def _advance_node(self, topic: Topic, frame: Frame) -> None:
        if topic.advance_node is None:
            return
        try:
            topic.advance_node(self._node, frame)
            self.failures.pop((topic.name, None), None)
        except Exception as error:
            self._fail(topic, None, error)

    def _advance_pods(self, topic: Topic, touched: Touched) -> None:
        if (advance := topic.advance_pod) is None:
            return
        node, failures, followed = self._node, self.failures, self.followed[topic.name]
        due = (getattr(touched, topic.advances_on) | self.unsettled[topic.name]) & node.pods.keys()
        unsettled = self.unsettled[topic.name] = set()
        for key in sorted(due):  # in a fixed order, so that a replay gives receipts in the order of the live run
            try:
                pod = node.pods[key]
                if pod.read_s != node.now_s or node.at(pod, advance):
                    unsettled.add(key)
                if topic.follows:
                    (followed.add if topic.follows(pod, node) else followed.discard)(key)
                if failures:
                    failures.pop((topic.name, key), None)
            except Exception as error:
                unsettled.add(key)
                self._fail(topic, key, error)

    def _end_pod(self, topic: Topic, key: str, pod: PodView) -> None:
        self.failures.pop((topic.name, key), None)
        self.followed[topic.name].discard(key)
        if topic.end_pod:
            try:
                topic.end_pod(pod, self._node)
            except Exception as error:
                self._fail(topic, key, error)

    def _fail(self, topic: Topic, key: str | None, error: Exception) -> None:
        self.failures[topic.name, key] = failure("meters", sorted(topic.reasons), error)
