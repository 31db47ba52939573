"""`undo`: removes every taint, condition and burst that cgwatch set."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cgwatch.controller.store import namespace_of
from cgwatch.controller.undo import PersistentApi, Undo, UndoLine, is_installed
from cgwatch.kube.service_account import in_cluster
from cgwatch.model.errors import UserError
from cgwatch.model.settings import Settings


@dataclass(frozen=True)
class UndoRequest:
    dry_run: bool = False
    namespace: str | None = None  # the controller's
    taint: Sequence[str] = ()  # more keys to remove
    keep_conditions: bool = False
    unless_installed: str | None = None  # the name of the chart's ConfigMap


def undo(settings: Settings, request: UndoRequest) -> Iterator[UndoLine]:
    """Yield a line for each removal, as it is made. Raises UserError at the end if any part failed."""
    if request.unless_installed:
        api = PersistentApi(settings.kubeconfig)
        if is_installed(api, request.namespace or namespace_of(settings.controller, api), request.unless_installed):
            yield UndoLine(f"{request.unless_installed} is still installed, so nothing was undone")
            return
    failures, removals = [], 0
    for part in (_undo_cluster, _undo_burst):  # neither may keep the other from running
        try:
            for line in part(settings, request):
                removals += not line.is_warning
                yield line
        except UserError as error:
            failures.append(str(error))
    if failures:
        raise UserError("; ".join(failures))
    if not removals:
        yield UndoLine("nothing to undo")


def _undo_cluster(settings: Settings, request: UndoRequest) -> Iterator[UndoLine]:
    default = os.environ.get("KUBECONFIG") or os.path.exists(os.path.expanduser("~/.kube/config"))
    if not (settings.kubeconfig or default or in_cluster()):
        yield UndoLine("taints and conditions were not looked at: there is no kubeconfig", is_warning=True)
        return
    api = PersistentApi(settings.kubeconfig)
    namespace = request.namespace or namespace_of(settings.controller, api)
    yield from Undo(api, namespace, settings.controller, request.taint, request.dry_run, request.keep_conditions).run()


def _undo_burst(settings: Settings, request: UndoRequest) -> Iterator[UndoLine]:
    if sys.platform == "linux":
        from cgwatch.burst.undo import undo_burst

        yield from map(UndoLine, undo_burst(settings, request.dry_run))
