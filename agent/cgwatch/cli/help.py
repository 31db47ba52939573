"""`--help` shows examples and the flags that matter to a command; `--help-all` adds the rest."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from cgwatch.model.errors import UserError

_RARELY_NEEDED = ("thresholds", "reaching the agents")  # titles of argument groups

_EXAMPLES = {
    "cgwatch check": ("", "--scope node", "--since 03:00 --until 04:00", "--from node.cgw -o json"),
    "cgwatch top": ("", "--once --sort memory"),
    "cgwatch explain": ("shop/web-7d9f-x2", "shop/web-7d9f-x2 --since 30m"),
    "cgwatch advise": ("-n shop", "--since 1h -o csv"),
    "cgwatch rightsize": ("-n shop --prometheus http://prometheus:9090", "-n shop deployment/web -o patch"),
    "cgwatch verify": ("shop/web-7d9f-x2 --wait", "shop/web-7d9f-x2 --plan cpu=800m"),
    "cgwatch record": ("node.cgw --duration 1m",),
    "cgwatch report": ("node.html --since 1h",),
    "kubectl cgwatch check": ("-A", "deployment/web -n shop", "-A --since 12h"),
    "kubectl cgwatch top": ("-n shop", "node/node-a --sort memory"),
    "kubectl cgwatch explain": ("deployment/web -n shop", "svc/checkout --since 30m"),
    "kubectl cgwatch advise": ("-n shop", "-A --since 1h -o csv"),
    "kubectl cgwatch verify": ("deployment/web --wait --expect cpu=800m", "web-7d9f-x2 --plan cpu=800m"),
    "kubectl cgwatch fix": ("deployment/web", "deployment/web --set cpu=800m --yes", "deployment/web --undo"),
    "kubectl cgwatch rightsize": ("-n shop", "-A --prometheus service/monitoring/prometheus:9090 --patch-dir sizes"),
    "kubectl cgwatch record": ("web.cgw deployment/web",),
    "kubectl cgwatch report": ("web.html deployment/web --since 1h",),
    "kubectl cgwatch nodes": ("-l pool=batch",),
}


class Parser(argparse.ArgumentParser):
    """Reports bad usage in one line, and keeps its help short."""

    shows_all = False

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see `{self.prog} --help`)")

    def add_argument_group(self, title: str | None = None, *args: Any, **kwargs: Any) -> Any:
        if title in _RARELY_NEEDED and "--help-all" not in self._option_string_actions:
            self.add_argument("--help-all", action=_HelpAll, nargs=0, help="also list the flags that are rarely needed")
        return super().add_argument_group(title, *args, **kwargs)

    def format_help(self) -> str:
        shown = (each for each in self._get_positional_actions() if each.help != argparse.SUPPRESS)
        names = (str(each.metavar or each.dest.upper()) if each.required else f"[{each.metavar}]" for each in shown)
        usage = f"usage: {' '.join((self.prog, *names))} [options]\n"
        formatter = self._get_formatter()
        for group in self._action_groups:
            if self.shows_all or group.title not in _RARELY_NEEDED:
                formatter.start_section(group.title)
                formatter.add_arguments(group._group_actions)
                formatter.end_section()
        formatter.add_text(self.epilog)
        examples = "".join(f"  {self.prog} {each}".rstrip() + "\n" for each in _EXAMPLES.get(self.prog, ()))
        parts = (usage, f"{self.description}\n", examples and f"examples:\n{examples}", formatter.format_help())
        return "\n".join(filter(None, parts))


class _HelpAll(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        _args: argparse.Namespace,
        _values: str | Sequence[Any] | None,
        _flag: str | None = None,
    ) -> None:
        assert isinstance(parser, Parser)
        parser.shows_all = True
        parser.print_help()
        parser.exit()
