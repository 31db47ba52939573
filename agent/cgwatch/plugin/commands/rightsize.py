"""`kubectl cgwatch rightsize`: pods and autoscalers come from the API server, and only their past from elsewhere."""

import argparse
import re
from collections.abc import Iterator
from contextlib import contextmanager

from cgwatch.cli.prometheus import access_of, add_prometheus
from cgwatch.cli.rightsize import add_sizing_options, choice_of, conclude, from_prometheus, span_of
from cgwatch.cluster.manifests import add_manifests, list_objects
from cgwatch.cluster.pod_json import convert_pod
from cgwatch.cluster.prometheus import Access
from cgwatch.model.errors import UserError
from cgwatch.plugin.fleet import Fleet, add_selection

_SERVICE = re.compile(
    r"(?:service|svc)/(?P<namespace>[a-z0-9-]+)/(?P<name>[a-z0-9-]+):(?P<port>[a-z0-9-]+)(?P<path>/.*)?"
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    add_sizing_options(parser)
    add_prometheus(parser, service=True)


def run(args: argparse.Namespace, fleet: Fleet) -> int:
    choice, span = choice_of(args), span_of(args)
    if not (choice.namespace or args.all_namespaces or choice.kind == "Node"):
        choice = choice._replace(namespace=fleet.kubectl.current_namespace())
    manifests = list_objects(fleet.kubectl, "pods", choice.namespace)
    pods = [convert_pod(each) for each in manifests]
    if not args.prometheus:
        raise UserError("give --prometheus URL")
    with _reach_prometheus(args, fleet) as access:
        workloads, history = from_prometheus(args, access, choice, span, pods)
    history.notes += add_manifests(fleet.kubectl, choice.namespace, workloads, manifests)
    return conclude(history, args)


@contextmanager
def _reach_prometheus(args: argparse.Namespace, fleet: Fleet) -> Iterator[Access]:
    if not args.prometheus.startswith(("service/", "svc/")):
        yield access_of(args)
    elif service := _SERVICE.fullmatch(args.prometheus):
        with fleet.tunnels.to_port(service["namespace"], f"service/{service['name']}", service["port"]) as url:
            yield access_of(args, url + (service["path"] or ""))
    else:
        raise UserError(f"{args.prometheus!r} is not a Service such as service/monitoring/prometheus-operated:9090")
