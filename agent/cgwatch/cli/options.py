"""Settings as flags, and the options that several commands share."""

import argparse
import os

from cgwatch.cli.span import add_span
from cgwatch.config.load import Config
from cgwatch.config.schema import Setting, settings_named
from cgwatch.model.settings.base import Duration
from cgwatch.model.text import format_duration
from cgwatch.topics.catalog import SECTIONS

NODE_INPUTS = ("root", "live", "cgroup-root", "proc-root", "pods", "kubeconfig", "node-name", "interval")
CHECK_SETTINGS = tuple(section.key for section in SECTIONS)
_PREFIX = "setting:"


def add_settings(parser: argparse.ArgumentParser, *keys: str, own: str | None = None, title: str = "settings") -> None:
    """Add a flag for each of these top-level keys, and for every setting in those that are sections.

    The command's `own` section loses its prefix: `burst.dry-run` is `cgwatch burst --dry-run`.
    """
    group = parser.add_argument_group(title)
    if not parser.get_default("has_config"):
        parser.set_defaults(has_config=True)
        group.add_argument(
            "--config", metavar="FILE", default=os.environ.get("CGWATCH_CONFIG"), help="a YAML file of settings"
        )
    for setting in settings_named(*keys, *([own] if own else [])):
        flag = "--" + "-".join(setting.path[1:] if setting.path[0] == own else setting.path)
        dest, help_text = _PREFIX + setting.key, _help(setting)
        if setting.kind == "switch":
            group.add_argument(flag, dest=dest, help=help_text, action=argparse.BooleanOptionalAction)
        elif setting.kind != "nested":
            action = "append" if setting.kind == "list" else "store"
            group.add_argument(flag, dest=dest, help=help_text, action=action, metavar=setting.metavar)


def _help(setting: Setting) -> str:
    default = format_duration(setting.default) if isinstance(setting.default, Duration) else setting.default
    note = " (repeatable)" if setting.kind == "list" else "" if default in (None, False) else f" (default: {default})"
    return (setting.description + note).replace("%", "%%")


def load_config(args: argparse.Namespace) -> Config:
    """Flags over variables over the file. `.settings` holds the result; `.reload()` follows the file."""
    given = vars(args).items()
    flags = {key.removeprefix(_PREFIX): value for key, value in given if key.startswith(_PREFIX) and value is not None}
    return Config(args.config, os.environ, flags)


def add_output(parser: argparse.ArgumentParser, *more_formats: str) -> None:
    formats = ("table", "json", *more_formats)
    parser.add_argument("-o", "--output", choices=formats, default="table", help="how to print (default: table)")


def add_duration_or_since(parser: argparse.ArgumentParser) -> None:
    when = parser.add_mutually_exclusive_group()
    when.add_argument("--duration", type=duration, default=10.0, help="how long to look (default: 10s)")
    add_span(parser, instead_of=when)


def duration(text: str) -> float:
    """An argparse type."""
    try:
        return Duration.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
