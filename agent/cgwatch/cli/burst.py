"""`cgwatch burst`."""

from cgwatch.cli.definition import command
from cgwatch.cli.settings import CONFIG, NODE_FILES, setting_flags
from cgwatch.config.load import Config


@command(CONFIG, *setting_flags("log-level", own="burst"), *NODE_FILES, unread=("controller",))
def run(config: Config) -> None:
    from cgwatch.burst.writer import run_writer
    from cgwatch.output.log import open_log

    run_writer(config, open_log(config.settings.log_level))
