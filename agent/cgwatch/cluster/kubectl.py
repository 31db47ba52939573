"""Runs the user's own kubectl, which knows every way of logging in that their kubeconfig may use."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from typing import Any

import msgspec

from cgwatch.model.errors import UserError

TIMEOUT_S = 60.0
_LOG_LINE = re.compile(r"[IWEF][0-9]{4} |Warning: ")


class KubectlError(UserError):
    """kubectl is missing, failed or hung."""

    def __init__(self, message: str, status: str | None = None) -> None:
        super().__init__(message)
        self.status = status  # the API server's reason, such as NotFound or Forbidden


@dataclass(frozen=True)
class Kubectl:
    """What is None is left to kubectl's own defaults."""

    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None

    def command(self, *args: str) -> list[str]:
        """The whole command line, for callers that keep it running."""
        program = shutil.which("kubectl")
        if program is None:
            raise KubectlError("this command needs kubectl, which is not on the PATH")
        return [program, *self.cluster_flags(), *([f"--namespace={self.namespace}"] if self.namespace else []), *args]

    def cluster_flags(self) -> list[str]:
        """Those that choose the cluster. A command that we print needs them too, or it would act on another."""
        # --kubeconfig takes one file, where the variable takes a list.
        kubeconfig = None if self.kubeconfig == os.environ.get("KUBECONFIG") else self.kubeconfig
        return [f"--{flag}={value}" for flag, value in (("kubeconfig", kubeconfig), ("context", self.context)) if value]

    def run(self, *args: str, stdin: str | None = None, timeout_s: float = TIMEOUT_S) -> str:
        """Its standard output."""
        try:
            done = subprocess.run(
                self.command(*args),
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=timeout_s,
            )
        except subprocess.TimeoutExpired:
            raise KubectlError(f"kubectl {args[0]} gave no answer in {timeout_s:g} s") from None
        except OSError as error:
            raise KubectlError(f"cannot run kubectl: {error.strerror}") from error
        if done.returncode:
            raise failure(done.stderr, done.returncode)
        return done.stdout

    def json(self, *args: str) -> dict[str, Any]:
        """The object that a command prints with `-o json`."""
        return _decode(self.run(*args, "--output=json"))

    def get(self, kind: str, name: str | None = None, *flags: str) -> dict[str, Any] | None:
        """One object, or None if there is none of that name; without a name, a List."""
        if name is None:
            return self.json("get", kind, *flags)
        output = self.run("get", "--output=json", "--ignore-not-found", *flags, "--", kind, name)
        return _decode(output) if output.strip() else None

    def raw(self, path: str) -> dict[str, Any]:
        return _decode(self.run("get", f"--raw={path}"))

    def current_namespace(self) -> str:
        if self.namespace:
            return self.namespace
        return self.run("config", "view", "--minify", "--output=jsonpath={..namespace}").strip() or "default"


def failure(stderr: str, exit_status: int) -> KubectlError:
    """One line from what kubectl wrote, which may begin with several lines of its log."""
    lines = [line.strip() for line in stderr.splitlines() if line.strip()]
    said = [line for line in lines if not _LOG_LINE.match(line)] or lines[-1:]
    if not said:
        return KubectlError(f"kubectl failed with status {exit_status}")
    line = said[0].removeprefix("error: ")
    if refusal := re.match(r"Error from server(?: \((\w+)\))?: (.*)", line):
        return KubectlError(f"kubectl: {refusal[2]}", refusal[1])
    return KubectlError(f"kubectl: {line}")


def _decode(output: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(output, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise KubectlError(f"kubectl printed no JSON object: {error}") from error
