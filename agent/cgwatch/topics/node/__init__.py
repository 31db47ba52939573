"""Is the node broken?"""

from cgwatch.topics.base import Check, Topic
from cgwatch.topics.node import controllers, enforcement, leaks, links, mismatch, version
from cgwatch.topics.node.facts import Drivers, advance_node, with_node_facts
from cgwatch.topics.node.settings import NodeSettings

CHECKS: tuple[Check, ...] = (
    mismatch.CHECK,
    controllers.CHECK,
    enforcement.CHECK,
    *leaks.CHECKS,
    links.CHECK,
    version.CHECK,
)

TOPIC = Topic(
    name="node",
    title="the node",
    scope="node",
    settings=NodeSettings,
    states=(leaks.SurveyTrend, Drivers),
    advance_node=advance_node,
    checks=CHECKS,
    gate_checks=(version.GATE_CHECK,),
    complete=with_node_facts,
)
