"""`cgwatch undo`."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator

from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.cli.options import add_settings, load_config
from cgwatch.controller.store import namespace_of
from cgwatch.controller.undo import Line, PersistentApi, Undo, is_installed
from cgwatch.kube.service_account import in_cluster
from cgwatch.model.errors import UserError
from cgwatch.model.settings import Settings
from cgwatch.model.settings.controller import check_namespace, check_taint_key
from cgwatch.model.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="say what would be removed, and remove nothing")
    parser.add_argument(
        "-n",
        "--namespace",
        type=_checked(check_namespace),
        help="the controller's namespace (default: our pod's, else cgwatch)",
    )
    parser.add_argument(
        "--taint",
        metavar="KEY",
        type=_checked(check_taint_key),
        action="append",
        default=[],
        help="also remove taints with this key, where the controller's record of its keys is gone (repeatable)",
    )
    parser.add_argument(
        "--unless-installed", metavar="NAME", help="do nothing while the chart's ConfigMap of this name exists"
    )
    add_settings(parser, "kubeconfig", "root", "cgroup-root")


def _checked(check: Callable[[str], None]) -> Callable[[str], str]:
    """An argparse type."""

    def convert(text: str) -> str:
        try:
            check(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error
        return text

    return convert


def run(args: argparse.Namespace) -> int:
    settings = load_config(args).settings
    if args.unless_installed:
        api = PersistentApi(settings.kubeconfig)
        if is_installed(api, args.namespace or namespace_of(settings.controller, api), args.unless_installed):
            print(f"{printable(args.unless_installed)} is still installed, so nothing was undone")
            return EXIT_CLEAR
    failures, removals = [], 0
    for part in (_undo_cluster, _undo_burst):  # neither may keep the other from running
        try:
            for line in part(settings, args):
                removals += not line.is_warning
                prefix, stream = ("cgwatch: warning: ", sys.stderr) if line.is_warning else ("", sys.stdout)
                print(prefix + printable(line.text), file=stream, flush=True)
        except UserError as error:
            failures.append(str(error))
    if failures:
        raise UserError("; ".join(failures))
    if not removals:
        print("nothing to undo")
    return EXIT_CLEAR


def _undo_cluster(settings: Settings, args: argparse.Namespace) -> Iterator[Line]:
    default = os.environ.get("KUBECONFIG") or os.path.exists(os.path.expanduser("~/.kube/config"))
    if not (settings.kubeconfig or default or in_cluster()):
        yield Line("taints and conditions were not looked at: there is no kubeconfig", is_warning=True)
        return
    api = PersistentApi(settings.kubeconfig)
    namespace = args.namespace or namespace_of(settings.controller, api)
    yield from Undo(api, namespace, settings.controller, args.taint, args.dry_run).run()


def _undo_burst(settings: Settings, args: argparse.Namespace) -> Iterator[Line]:
    if sys.platform == "linux":
        from cgwatch.burst.undo import undo_burst

        yield from map(Line, undo_burst(settings, args.dry_run))
