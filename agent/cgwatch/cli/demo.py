"""`cgwatch demo`."""

from cgwatch.app.demo import demo_findings, demo_kill
from cgwatch.cli.definition import command
from cgwatch.cli.explain import print_explained
from cgwatch.cli.options import output_option
from cgwatch.cli.printing import TerminalObserver
from cgwatch.output.findings import print_document
from cgwatch.output.terminal import open_console, print_json, text


@command(output_option())
def run(output: str) -> None:
    document, narrator = demo_findings(TerminalObserver()), open_console(stderr=True)
    if output == "json":
        print_json(document)
        return
    narrator.print()
    print_document(open_console(), document)
    narrator.print()
    narrator.print(text("And a post-mortem, replayed from a real node: cgwatch explain worker", "dim"), end="\n\n")
    print_explained(demo_kill(), is_sizing=False)
