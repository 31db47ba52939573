"""Runs the user's own kubectl, which knows every way of logging in that their kubeconfig may use."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

import msgspec

from cgwatch.kube.wire import Object
from cgwatch.model.errors import UserError
from cgwatch.model.text import printable

TIMEOUT_S = 60.0
_LOGIN_TIMEOUT_S = 600.0
_PROMPT_AFTER_S = 1.0
_LOG_LINE = re.compile(r"[IWEF][0-9]{4} |Warning: ")


class KubectlError(UserError):
    """kubectl is missing, failed or hung."""

    def __init__(self, message: str, status: str | None = None) -> None:
        super().__init__(message)
        self.status = status  # the API server's reason, such as NotFound or Forbidden


class ForbiddenError(KubectlError):
    """The user lacks the right."""


@dataclass(frozen=True)
class Kubectl:
    """The cluster and the namespace to run kubectl on. A field that is None is left to kubectl's own default."""

    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None

    def command(self, *args: str) -> list[str]:
        """Return the whole command line, for a caller that keeps kubectl running."""
        program = shutil.which("kubectl")
        if program is None:
            raise KubectlError("this command needs kubectl, which is not on the PATH")
        return [program, *self.cluster_flags(), *([f"--namespace={self.namespace}"] if self.namespace else []), *args]

    def cluster_flags(self) -> list[str]:
        """Return the flags that choose the cluster. A printed command needs them too, or it would act on another."""
        # --kubeconfig takes one file, where the variable takes a list.
        kubeconfig = None if self.kubeconfig == os.environ.get("KUBECONFIG") else self.kubeconfig
        return [f"--{flag}={value}" for flag, value in (("kubeconfig", kubeconfig), ("context", self.context)) if value]

    def run(self, *args: str, stdin: str | None = None, timeout_s: float = TIMEOUT_S) -> str:
        """Run kubectl and return its output. With a short timeout, as for completion, nobody is asked to log in."""
        with tempfile.TemporaryFile() as given:
            given.write((stdin or "").encode())
            given.seek(0)
            pipes = subprocess.PIPE
            try:
                process = subprocess.Popen(
                    self.command(*args), stdin=None if stdin is None else given, stdout=pipes, stderr=pipes
                )
            except OSError as error:
                raise KubectlError(f"cannot run kubectl: {error.strerror}") from error
        with process:
            try:
                return _output_of(process, args[0], timeout_s)
            finally:
                process.kill()

    def json(self, *args: str) -> Object:
        """Return the object that a command prints with `-o json`."""
        return _decode(self.run(*args, "--output=json"))

    def get(self, kind: str, name: str, *flags: str) -> Object | None:
        """Return one object, or None if there is none of that name."""
        output = self.run("get", "--output=json", "--ignore-not-found", *flags, "--", kind, name)
        return _decode(output) if output.strip() else None

    def get_if_allowed(self, kind: str, namespace: str, name: str) -> Object | None:
        """Return one object with its field managers, or None if there is none or the user may not get it."""
        try:
            return self.get(kind.lower(), name, f"--namespace={namespace}", "--show-managed-fields")
        except ForbiddenError:
            return None

    def items(self, kind: str, namespace: str | None, *flags: str) -> list[Object]:
        """Return the objects of a kind in this namespace, or in all namespaces for None."""
        where = f"--namespace={namespace}" if namespace else "--all-namespaces"
        return list(self.json("get", kind, where, *flags)["items"])

    def items_if_allowed(self, kind: str, namespace: str | None) -> list[Object] | None:
        """Return the objects, or None if the user may not list them. A kind that the cluster lacks has none."""
        try:
            return self.items(kind, namespace)
        except ForbiddenError:
            return None
        except KubectlError as error:
            if "doesn't have a resource type" not in str(error):
                raise
            return []

    def raw(self, path: str) -> Object:
        return _decode(self.run("get", f"--raw={path}"))

    def current_namespace(self) -> str:
        if self.namespace:
            return self.namespace
        return self.run("config", "view", "--minify", "--output=jsonpath={..namespace}").strip() or "default"


def _output_of(process: subprocess.Popen[bytes], verb: str, timeout_s: float) -> str:
    """Wait for kubectl and return its output. While it waits, its standard error is shown: that is a login prompt."""
    started_s, shown, pending = time.monotonic(), 0, b""
    while (left_s := started_s + timeout_s - time.monotonic()) > 0:
        try:
            out, err = process.communicate(timeout=min(left_s, _PROMPT_AFTER_S))
        except subprocess.TimeoutExpired as waiting:
            lines = [
                line for line in pending[shown:].decode(errors="replace").splitlines() if not _LOG_LINE.match(line)
            ]
            if lines and timeout_s >= TIMEOUT_S:
                print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)
                shown, timeout_s = len(pending), max(timeout_s, _LOGIN_TIMEOUT_S)
            pending = waiting.stderr or b""
            continue
        if process.returncode:
            raise failure(err[shown:].decode(errors="replace"), process.returncode)
        return out.decode(errors="replace")
    raise KubectlError(f"kubectl {verb} gave no answer in {timeout_s:g} s")


def failure(stderr: str, exit_status: int) -> KubectlError:
    """Return the error for what kubectl wrote, in one line and without the lines of its log."""
    lines = [line.strip() for line in stderr.splitlines() if line.strip()]
    said = [line for line in lines if not _LOG_LINE.match(line)] or lines[-1:]
    if not said:
        return KubectlError(f"kubectl failed with status {exit_status}")
    line = said[0].removeprefix("error: ")
    if refusal := re.match(r"Error from server(?: \((\w+)\))?: (.*)", line):
        return (ForbiddenError if refusal[1] == "Forbidden" else KubectlError)(f"kubectl: {refusal[2]}", refusal[1])
    return KubectlError(f"kubectl: {line}")


def _decode(output: str) -> Object:
    try:
        return msgspec.json.decode(output, type=Object)
    except msgspec.DecodeError as error:
        raise KubectlError(f"kubectl printed no JSON object: {error}") from error
