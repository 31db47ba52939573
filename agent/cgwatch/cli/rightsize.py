"""The options and the output of `rightsize`."""

from pathlib import Path
from typing import Any

import click

from cgwatch.app.prometheus import PrometheusOptions, parse_label
from cgwatch.app.rightsize import RightsizeRequest, rightsize
from cgwatch.app.rightsize_rows import SizingOptions
from cgwatch.app.site import Site
from cgwatch.app.span import Moment
from cgwatch.cli.definition import command
from cgwatch.cli.options import flag, option, output_option, target_option, timeout
from cgwatch.cli.printing import finish
from cgwatch.cli.sites import AGENT, CLUSTER, SELECTION, span_options
from cgwatch.model.settings.base import Duration
from cgwatch.output.patches import patches_of, write_patches
from cgwatch.output.rightsize import print_rows_csv, print_rows_json, print_rows_table
from cgwatch.stderr import print_error


def _prometheus_option(suffix: str, name: str, metavar: str, help_text: str) -> click.Option:
    variable = f"CGWATCH_PROMETHEUS{suffix.upper().replace('-', '_')}"
    return option(f"--prometheus{suffix}", name, metavar=metavar, envvar=variable, help=help_text)


PROMETHEUS = (
    _prometheus_option(
        "",
        "url",
        "URL",
        "its address with any path prefix; the plugin also takes service/NAMESPACE/NAME:PORT"
        " (default: use the agents' history)",
    ),
    _prometheus_option("-token-file", "token_file", "FILE", "holds a bearer token; or set CGWATCH_PROMETHEUS_TOKEN"),
    _prometheus_option(
        "-basic-auth-file", "basic_auth_file", "FILE", "holds USER:PASSWORD; or set CGWATCH_PROMETHEUS_BASIC_AUTH"
    ),
    _prometheus_option("-ca-file", "ca_file", "FILE", "the CA that signed its certificate"),
    _prometheus_option("-tenant", "tenant", "ID", "sent as X-Scope-OrgID, and as THANOS-TENANT"),
    option(
        "--prometheus-label",
        "labels",
        parse=parse_label,
        multiple=True,
        metavar="LABEL=VALUE",
        help="only the series with this label, as in cluster=prod (repeatable)",
    ),
    option("--prometheus-timeout", "timeout_s", parse=timeout, default="30s", metavar="TIME", help="for each query"),
)


def take_prometheus(values: dict[str, Any]) -> PrometheusOptions | None:
    """Take these options out of a command's values. None stands for the agents' history."""
    given = {str(each.name): values.pop(str(each.name)) for each in PROMETHEUS}
    return PrometheusOptions(**given) if given["url"] else None


@command(
    *SELECTION,
    *span_options(default_since="14d"),
    target_option(),
    flag("--no-cpu-limits", help="advise removing CPU limits, but keep Guaranteed pods so"),
    option(
        "--min-history",
        parse=Duration.parse,
        metavar="TIME",
        help="give no advice on less (default: 1d, or half of a shorter span)",
    ),
    output_option("csv", "patch"),
    option("--patch-dir", parse=Path, metavar="DIR", help="also add each workload's patch to its file there"),
    *PROMETHEUS,
    node=(AGENT,),
    cluster=CLUSTER,
    examples=(
        "cgwatch rightsize -n shop --prometheus http://prometheus:9090",
        "cgwatch rightsize -n shop deployment/web -o patch",
        "kubectl cgwatch rightsize -n shop",
        "kubectl cgwatch rightsize -A --prometheus service/monitoring/prometheus:9090 --patch-dir sizes",
    ),
)
def run(
    site: Site,
    since: Moment,
    until: Moment | None,
    target_share: float | None,
    no_cpu_limits: bool,
    min_history: float | None,
    output: str,
    patch_dir: Path | None,
    **prometheus: Any,
) -> int:
    sizing = SizingOptions(target_share, no_cpu_limits, min_history)
    result = rightsize(site, RightsizeRequest(since, until, sizing, take_prometheus(prometheus)))
    rows, span, notes = result.rows, result.span, result.notes
    patches, left_out = patches_of(rows) if output == "patch" or patch_dir else ([], [])
    if patch_dir:
        write_patches(patches, patch_dir)
    if output == "table":
        print_rows_table(rows, str(span), notes)
    elif output == "json":
        print_rows_json(rows, span, notes)
    elif output == "csv":
        print_rows_csv(rows)
    else:
        print("---\n".join(patch.text for patch in patches), end="")
        left_out += [
            f"{row.namespace} {row.workload.name}: {row.reason}" for row in rows if row.harmed and not row.action
        ]
        left_out += [] if patches else ["nothing to patch"]
    for line in (*(notes if output in ("csv", "patch") else ()), *left_out):
        print_error(line)
    return finish(result)
