"""Helpers that declare options, and the types of their values."""

import re
from collections.abc import Callable
from typing import Any

import click

from cgwatch.model.settings.base import Duration
from cgwatch.model.text import format_duration


def option(*names: str, parse: Callable[[str], object] | None = None, **more: Any) -> click.Option:
    """An option whose text `parse` reads, raising ValueError. Its metavar says what the shell completes."""

    def convert(text: Any) -> object:
        try:
            return parse(text) if parse and isinstance(text, str) else text
        except ValueError as error:
            raise click.BadParameter(str(error)) from error

    if parse:
        more["type"] = convert
    metavar = more.get("metavar", "")
    if metavar in ("FILE", "DIR", "ROOT", "PODS", "KUBECONFIG", "CERT"):
        more["shell_complete"] = complete_file
    elif metavar.startswith("{"):  # a setting, whose choices the configuration checks
        more["shell_complete"] = click.Choice(metavar.strip("{}").split(",")).shell_complete
    return click.Option(names, show_default=True, **more)


def flag(*names: str, **more: Any) -> click.Option:
    return click.Option(names, is_flag=True, **more)


def complete_file(ctx: click.Context, param: click.Parameter, start: str) -> list[Any]:
    return click.Path().shell_complete(ctx, param, start)


def duration_within(least_s: float, most_s: float, hint: str = "") -> Callable[[str], float]:
    def parse(text: str) -> float:
        if not least_s <= (duration_s := Duration.parse(text)) <= most_s:
            raise ValueError(f"give from {format_duration(least_s)} to {format_duration(most_s)}{hint}")
        return duration_s

    return parse


def count_up_to(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and 1 <= int(text) <= most):
            raise ValueError(f"give a number from 1 to {most}")
        return int(text)

    return parse


def timeout(text: str) -> float:
    if not 0 < (timeout_s := Duration.parse(text)) <= 3600:
        raise ValueError("give a time above 0, and of at most 1h")
    return timeout_s


def duration_option(
    default: str | None, help_text: str, parse: Callable[[str], float] = Duration.parse
) -> click.Option:
    return option("--duration", "duration_s", parse=parse, default=default, metavar="TIME", help=help_text)


def output_option(*more_formats: str) -> click.Option:
    formats = click.Choice(("table", "json", *more_formats))
    return option("-o", "--output", type=formats, default="table", help="how to print")


def target_option() -> click.Option:
    help_text = "the most stall to leave (default: a fifth of the present stall, from 1% to 5%)"
    return option("--target", "target_share", parse=_share, metavar="PERCENT", help=help_text)


def _share(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,2}(?:\.[0-9]+)?|\.[0-9]+)%?", text)
    if match is None or not float(match[1]):
        raise ValueError(f"{text!r} is not a percentage above 0 and below 100, such as 2%")
    return float(match[1]) / 100
