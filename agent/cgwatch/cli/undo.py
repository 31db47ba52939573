"""`cgwatch undo`."""

import sys
from collections.abc import Callable
from typing import Any

from cgwatch.app.undo import UndoRequest, undo
from cgwatch.cli.definition import command
from cgwatch.cli.options import flag, option
from cgwatch.cli.settings import CONFIG, setting_flags
from cgwatch.config.load import Config
from cgwatch.model.settings.controller import check_namespace, check_taint_key
from cgwatch.model.text import printable


def _checked(check: Callable[[str], None]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        check(text)
        return text

    return parse


@command(
    flag("--dry-run", help="say what would be removed, and remove nothing"),
    option(
        "-n",
        "--namespace",
        parse=_checked(check_namespace),
        metavar="NAME",
        help="the controller's (default: our pod's, else cgwatch)",
    ),
    option(
        "--taint",
        metavar="KEY",
        parse=_checked(check_taint_key),
        multiple=True,
        help="also remove taints with this key, where the controller's record of its keys is gone (repeatable)",
    ),
    flag("--keep-conditions", help="leave the node conditions, for agents that go on writing them"),
    option("--unless-installed", metavar="NAME", help="do nothing while the chart's ConfigMap of this name exists"),
    CONFIG,
    *setting_flags("kubeconfig", "root", "cgroup-root"),
)
def run(config: Config, **request: Any) -> None:
    for line in undo(config.settings, UndoRequest(**request)):
        prefix, stream = ("cgwatch: warning: ", sys.stderr) if line.is_warning else ("", sys.stdout)
        print(prefix + printable(line.text), file=stream, flush=True)
