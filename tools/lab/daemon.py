"""A background process with a log file."""

import signal
import subprocess
from pathlib import Path

from .network import inside


class Daemon:
    def __init__(self, command, log_path, netns=None, env=None):
        self.command = [str(part) for part in command]
        self.log_path = Path(log_path)
        self.netns = netns
        self.env = env
        self.start()

    def start(self):
        # A session of its own lets it outlive `lab up`, and keeps Ctrl-C for the tests.
        with self.log_path.open("a") as log, inside(self.netns):
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.env,
                start_new_session=True,
            )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def log(self):
        return self.log_path.read_text(errors="replace")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
