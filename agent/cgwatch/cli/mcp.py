"""The options of `mcp`."""

import sys
from importlib.util import find_spec
from typing import Any

from cgwatch.app.tools import tools
from cgwatch.cli.definition import command
from cgwatch.cli.rightsize import PROMETHEUS, take_prometheus
from cgwatch.cli.settings import load_config
from cgwatch.cli.sites import CLUSTER, NAMESPACE, NODE, open_site
from cgwatch.model.errors import UserError
from cgwatch.model.text import shell

_LIBRARY = "mcp>=2.4"


@command(
    *PROMETHEUS,
    node=[each for each in NODE if each is not NAMESPACE],
    cluster=CLUSTER,
    examples=("kubectl cgwatch mcp --context prod", "cgwatch mcp --from node.cgw"),
)
def run(**values: Any) -> None:
    """It speaks the Model Context Protocol on stdio. Its tools are check, explain, rightsize and verify."""
    if find_spec("mcp") is None:
        install = shell(sys.executable, "-m", "pip", "install", _LIBRARY)
        raise UserError(f"mcp needs a library that is not installed: run `{install}`, or `pipx inject cgwatch mcp`")
    from cgwatch.cli.mcp_server import serve

    prometheus = take_prometheus(values)
    load_config(dict(values))  # so that a bad file is refused now, and not in each call
    serve(tools(prometheus), lambda selection: open_site(values | selection))
