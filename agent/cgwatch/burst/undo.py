"""Puts back the burst values that a writer left behind."""

from cgwatch.burst.apply import BurstApplier
from cgwatch.burst.files import BurstFiles
from cgwatch.burst.journal import BurstJournal
from cgwatch.kernel.layout import find_layout
from cgwatch.model.errors import UserError
from cgwatch.model.settings import Settings
from cgwatch.model.text import counted, printable


def undo_burst(settings: Settings, dry_run: bool) -> list[str]:
    """Reset the values in the node's journal, if it has one, and return a line for each."""
    journal = BurstJournal(settings.root)
    if not journal.path.exists():
        return []
    files = BurstFiles(find_layout(settings))
    if not dry_run:
        files.insist_on_writable()
        if not journal.try_lock():
            raise UserError("`cgwatch burst` still runs on this node: stop it, and it resets its own values")
    try:
        writes = BurstApplier(files, journal, dry_run).apply(())
    finally:
        journal.unlock()
    if failed := [write for write in writes if write.error]:
        first = failed[0]
        raise UserError(f"could not reset {counted(len(failed), 'burst value')}; {first.path}: {first.error}")
    verb = "would reset" if dry_run else "reset"
    return [printable(f"{verb} the CPU burst of {write.owner} from {write.before_us}us to 0") for write in writes]
