"""`cgwatch controller`."""

from cgwatch.app.controller import run_controller
from cgwatch.cli.definition import command
from cgwatch.cli.settings import CONFIG, setting_flags
from cgwatch.config.load import Config


@command(CONFIG, *setting_flags("kubeconfig", "listen", "log-level", own="controller"))
def run(config: Config) -> None:
    """Rules and required DaemonSets are set in the --config file, which is followed while running."""
    run_controller(config)
