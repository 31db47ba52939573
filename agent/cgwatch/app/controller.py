"""`controller`: taints broken nodes, until it is told to stop."""

import signal

from cgwatch.config.load import Config
from cgwatch.controller.endpoints import routes
from cgwatch.controller.loop import Controller
from cgwatch.kube.client import Api
from cgwatch.output.log import ErrorLog, open_log
from cgwatch.server.http import serve


def run_controller(config: Config) -> None:
    settings = config.settings
    log = open_log(settings.log_level)
    controller = Controller(Api(settings.kubeconfig), config, log)
    serve(settings.listen, routes(controller), on_error=ErrorLog(log))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: controller.stop.set())
    controller.run()
