"""The options that say where a command looks, at which pods and when; and the site that they make."""

from typing import Any

import click

from cgwatch.app.fleet import AgentAccess, Fleet
from cgwatch.app.reader import NodeReader
from cgwatch.app.site import Site
from cgwatch.app.span import When, moment
from cgwatch.cli.options import count_up_to, flag, option, timeout
from cgwatch.cli.printing import TerminalObserver
from cgwatch.cli.settings import CONFIG, NODE_FILES, THRESHOLDS, load_config, setting_flags
from cgwatch.kube.agents import USUAL_NAMESPACE
from cgwatch.kube.kubectl import Kubectl
from cgwatch.kube.selection import PodQuery
from cgwatch.model.errors import UserError

_COMPLETION_TIMEOUT_S = 5.0
_TARGETS = "POD, deployment/NAME or another workload, svc/NAME, node/NAME"


def span_options(default_since: str | None = None) -> tuple[click.Option, ...]:
    since = "start this long ago, or at a time such as 03:10 or '2026-12-27 03:10'"
    return (
        option("--since", parse=moment, default=default_since, metavar="WHEN", help=since),
        option("--until", parse=moment, metavar="WHEN", help="end then, in the same forms (default: now)"),
    )


def _complete_name(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    """The names that the cluster has for this option or argument. A failure gives none."""
    given = {name: value for name, value in ctx.params.items() if isinstance(value, str)}
    kubectl = Kubectl(given.get("cgwatch_kubeconfig"), given.get("context"), given.get("namespace"))
    kind, slash, _ = start.rpartition("/")
    words = {"context": ("config", "get-contexts"), "what": ("get", kind or "pods")}.get(str(param.name))
    try:
        listed = kubectl.run(
            *(words or ("get", "namespaces")), "--output=name", timeout_s=_COMPLETION_TIMEOUT_S
        ).split()
    except UserError:
        return []
    names = listed if param.name == "context" else [kind + slash + each.partition("/")[2] for each in listed]
    return [name for name in names if name.startswith(start)]


CONTAINER = option("-c", "--container", metavar="NAME", help="only this container")
CONTEXT = option("--context", metavar="NAME", shell_complete=_complete_name, help="the kubeconfig context to use")
NAMESPACE = option("-n", "--namespace", metavar="NAME", shell_complete=_complete_name, help="only this namespace")
AGENT = option("--agent", metavar="URL", help="look through a running agent's API")
POD = click.Argument(["what"], metavar="POD", help="NAME or NAMESPACE/NAME; without Kubernetes, a cgroup's path")
KUBECONFIG = (CONFIG, *setting_flags("kubeconfig"))

SELECTION = (
    click.Argument(["what"], metavar="[TARGET]", required=False, shell_complete=_complete_name, help=_TARGETS),
    click.Argument(["what_name"], metavar="[NAME]", required=False, help="`deployment web` is deployment/web"),
    NAMESPACE,
    flag("-A", "--all-namespaces", help="every namespace, where the plugin would take that of the context"),
    option("-l", "--selector", metavar="LABELS", help="only the pods with these labels"),
)
NODE = (
    NAMESPACE,
    option("--from", "recording", metavar="FILE", help="replay a file made by `cgwatch record`"),
    AGENT,
    CONFIG,
    *NODE_FILES,
    *THRESHOLDS,
)
CLUSTER = (
    *KUBECONFIG,
    CONTEXT,
    option(
        "--agent-namespace",
        metavar="NAME",
        envvar="CGWATCH_AGENT_NAMESPACE",
        shell_complete=_complete_name,
        hidden=True,
        help=f"where cgwatch is installed (default: {USUAL_NAMESPACE}, else wherever it is found)",
    ),
    option("--parallel", parse=count_up_to(256), default="16", metavar="N", hidden=True, help="nodes to ask at once"),
    option("--request-timeout", parse=timeout, default="20s", metavar="TIME", hidden=True, help="for a node's answer"),
)
FLEET = (*SELECTION, *CLUSTER, *THRESHOLDS)


def take_when(values: dict[str, Any]) -> When:
    return When(values.pop("duration_s", None), values.pop("since"), values.pop("until"))


def open_site(values: dict[str, Any]) -> Site:
    """Take these options out of a command's values. A command that has those of CLUSTER gets a fleet."""
    target, name = values.pop("what", None), values.pop("what_name", None)
    if name and "/" in target + name:
        raise UserError(f"give one target, not {target} and {name}; -l selects several")
    scope = values.pop("namespace", None), values.pop("all_namespaces", False), values.pop("selector", None)
    query = PodQuery(f"{target}/{name}" if name else target, *scope)
    config, context = load_config(values), values.pop("context", None)
    if "parallel" in values:
        access = AgentAccess(context, *map(values.pop, ("agent_namespace", "parallel", "request_timeout")))
        return Fleet(config, query, access, TerminalObserver())
    reader = NodeReader(config, values.pop("recording", None), values.pop("agent", None), observer=TerminalObserver())
    return Site(reader, query, context)
