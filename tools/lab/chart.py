"""The project's Helm chart."""

import json
import re

import yaml

from .host import REPO, run
from .tools import KUBERNETES_VERSION, client

CHART = REPO / "daemonset/chart"
ALERTS = CHART / "files/alerts.yaml"
DASHBOARD = CHART / "files/dashboard.json"


def render(
    values=None, *, release="cgwatch", namespace="cgwatch", hooks=False, chart=CHART, version=KUBERNETES_VERSION
):
    """The objects that installing with these values would create."""
    manifest = run(
        *(client("helm"), "template", release, chart, f"--namespace={namespace}", "--values=-"),
        *(f"--kube-version={version}", f"--no-hooks={not hooks}"),
        stdin=json.dumps(values or {}),
    )
    return [resource for resource in yaml.safe_load_all(manifest.stdout) if resource]


def impatient_alerts(directory):
    """A file of the chart's rules, which fire after seconds instead of minutes."""
    rules = directory / "alerts.yaml"
    rules.write_text(re.sub(r"for: \d+m", "for: 2s", ALERTS.read_text()))
    return rules
