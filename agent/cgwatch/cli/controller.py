"""`cgwatch controller`."""

import argparse
import signal

from cgwatch.cli.main import EXIT_CLEAR
from cgwatch.cli.options import add_settings, load_config


def configure(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "kubeconfig", "listen", "log-level", own="controller")
    parser.epilog = "Rules and required DaemonSets are set in the --config file, which is followed while running."


def run(args: argparse.Namespace) -> int:
    from cgwatch.controller.endpoints import routes
    from cgwatch.controller.loop import Controller
    from cgwatch.kube.client import Api
    from cgwatch.output.log import ErrorLog, open_log
    from cgwatch.server.http import serve

    config = load_config(args)
    settings = config.settings
    log = open_log(settings.log_level)
    controller = Controller(Api(settings.kubeconfig), config, log)
    serve(settings.listen, routes(controller), on_error=ErrorLog(log))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: controller.stop.set())
    controller.run()
    return EXIT_CLEAR
