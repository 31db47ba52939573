"""Puts back the burst values that a writer left behind."""

from cgwatch.burst.apply import Applier
from cgwatch.burst.files import BurstFiles
from cgwatch.burst.journal import Journal
from cgwatch.kernel.layout import find_layout
from cgwatch.model.errors import UserError
from cgwatch.model.settings import Settings
from cgwatch.model.text import counted, printable


def undo_burst(settings: Settings, dry_run: bool) -> list[str]:
    """One line for each value that was reset, or would be. Does nothing on a machine that has no journal."""
    journal = Journal(settings.root)
    if not journal.path.exists():
        return []
    files = BurstFiles(find_layout(settings))
    if not dry_run:
        files.insist_on_writable()
        if not journal.try_lock():
            raise UserError("`cgwatch burst` still runs on this node: stop it, and it resets its own values")
    try:
        writes = Applier(files, journal, dry_run).apply(())
    finally:
        journal.unlock()
    if failed := [write for write in writes if write.error]:
        first = failed[0]
        raise UserError(f"could not reset {counted(len(failed), 'burst value')}; {first.path}: {first.error}")
    verb = "would reset" if dry_run else "reset"
    return [printable(f"{verb} the CPU burst of {write.owner} from {write.before_us}us to 0") for write in writes]
