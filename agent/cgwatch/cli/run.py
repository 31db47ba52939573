"""`cgwatch run`."""

from cgwatch.cli.definition import command
from cgwatch.cli.options import option
from cgwatch.cli.settings import CONFIG, NODE_FILES, THRESHOLDS, setting_flags
from cgwatch.config.load import Config


@command(
    CONFIG,
    *setting_flags("listen", "api-listen", "metrics", "tls-cert", "tls-key", "log-level"),
    *NODE_FILES,
    option("--from", "recording", metavar="FILE", help="serve the end of a recording instead"),
    *setting_flags("history", "conditions", "events", "rescue"),
    *THRESHOLDS,
    unread=("controller",),
)
def run(config: Config, recording: str | None) -> None:
    from cgwatch.daemon.agent import run_agent  # needs the C reader, which `--help` does not

    run_agent(config, recording)
