"""The end of `kubectl cgwatch fix`."""

from collections.abc import Sequence

import msgspec

from cgwatch.api.common import DOCUMENT_VERSION
from cgwatch.model.pod import Workload
from cgwatch.output.terminal import open_console, print_json, text
from cgwatch.resize.result import Result

_HEADLINES = {
    "done": ("Done.", "green"),
    "nothing-to-do": ("Nothing to do.", "green"),
    "dry-run": ("Dry run.", ""),
    "declined": ("Not confirmed.", ""),
    "refused": ("Not changed.", "yellow"),
    "partial": ("Partly done.", "yellow"),
    "rolled-back": ("Failed.", "bold red"),
    "stopped": ("Not finished.", "bold red"),
    "not-restored": ("Not all is restored.", "bold red"),
}


def print_result(result: Result, is_template_patched: bool) -> None:
    console = open_console()
    console.print(text(*_HEADLINES[result.outcome]) + text(f" {result.message}"))
    if (fix := result.template) is None:
        return
    if is_template_patched:
        console.print(text("The template is patched, so new pods get these values too."))
        return
    console.print(text(f"New pods get their values from the template. {fix.text}"))
    if fix.command:
        console.print(text("This replaces the pods, as --template would:"))
        console.print(text(f"  {fix.command}"), soft_wrap=True)


def print_results_json(results: Sequence[tuple[str, Workload | None, Result, bool]]) -> None:
    """Each with its namespace, its workload, and whether the template was patched."""
    entries = [
        {"namespace": namespace, "workload": workload, **msgspec.structs.asdict(result), "template_patched": patched}
        for namespace, workload, result, patched in results
    ]
    print_json({"version": DOCUMENT_VERSION, "workloads": entries})
