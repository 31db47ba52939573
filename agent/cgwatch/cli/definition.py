"""One definition of a command, from which each program builds its click command."""

import copy
import gc
import inspect
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import click
from click.core import ParameterSource

from cgwatch.cli.settings import load_config

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # an answer is many objects that all live to the end; Python's default is 700


@dataclass(frozen=True)
class Definition:
    """`function` takes the options' values by name and returns the exit status, where None is 0.

    It may also take `config`, `when` and `site`, which are made from the options that commands share.
    """

    function: Callable[..., int | None]
    params: dict[str, Sequence[click.Parameter]]  # by program
    examples: Sequence[str]  # whole command lines, of either program
    exclusive: Sequence[Sequence[str]]  # sets of flags of which only one may be given
    unread: Sequence[str]  # sections of the settings that it does not read

    def build(self, program: str, name: str, summary: str) -> click.Command:
        examples = "".join(f"\n  {each}" for each in self.examples if each.startswith(program))
        params = list(self.params[program])
        if any(isinstance(each, click.Option) and each.hidden for each in params):
            params.append(_HELP_ALL)
        help_text = f"{summary[0].upper()}{summary[1:]}. {inspect.getdoc(self.function) or ''}"
        help_text += examples and f"\n\n\b\nExamples:{examples}"
        return _Command(name, callback=self._call, params=params, help=help_text)

    def _call(self, **values: Any) -> int | None:
        ctx, wanted = click.get_current_context(), inspect.signature(self.function).parameters
        typed = [each for each in ctx.command.params if ctx.get_parameter_source(str(each.name)) is _TYPED]
        for flags in (("--duration", "--since"), ("--from", "--agent"), *self.exclusive):
            if len(given := [flag for flag in flags if any(flag in each.opts for each in typed)]) > 1:
                ctx.fail(f"{given[1]} is not allowed with {given[0]}")
        if "config" in wanted:
            values["config"] = load_config(values, self.unread)
        if "site" in wanted:
            from cgwatch.cli.sites import open_site, take_when  # which the long-running commands do not load

            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            if "when" in wanted:
                values["when"] = take_when(values)
            values["site"] = ctx.with_resource(closing(open_site(values)))
        return self.function(**values)


def command(
    *params: click.Parameter,
    node: Sequence[click.Parameter] = (),
    cluster: Sequence[click.Parameter] = (),
    examples: Sequence[str] = (),
    exclusive: Sequence[Sequence[str]] = (),
    unread: Sequence[str] = (),
) -> Callable[[Callable[..., int | None]], Definition]:
    """Define a command with `params`, to which `cgwatch` adds `node` and `kubectl cgwatch` adds `cluster`."""
    by_program: dict[str, Sequence[click.Parameter]] = {
        "cgwatch": (*params, *node),
        "kubectl cgwatch": (*params, *cluster),
    }
    return lambda function: Definition(function, by_program, examples, exclusive, unread)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """kubectl takes `-n=shop`, in which click would see the value "=shop"."""
        short = tuple(f"{flag}=" for each in self.params for flag in each.opts if len(flag) == 2)
        words = [part for word in args for part in (word.split("=", 1) if word.startswith(short) else [word])]
        return super().parse_args(ctx, words)


def _print_all_help(ctx: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked and not ctx.resilient_parsing:
        ctx.command.params = [copy.copy(each) for each in ctx.command.params]
        for each in ctx.command.params:
            if isinstance(each, click.Option):
                each.hidden = False
        click.echo(ctx.get_help())
        ctx.exit()


_TYPED = ParameterSource.COMMANDLINE
_HELP_ALL = click.Option(
    ["--help-all"],
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_all_help,
    help="Also list the flags that are rarely needed.",
)
