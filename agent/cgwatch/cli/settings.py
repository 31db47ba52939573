"""The settings of the configuration file, as flags."""

import os
from collections.abc import Collection
from typing import Any

import click

from cgwatch.cli.options import flag, option
from cgwatch.config.load import Config
from cgwatch.config.schema import Setting, settings_named
from cgwatch.model.settings.base import Duration
from cgwatch.model.text import format_duration
from cgwatch.topics.catalog import SECTIONS

CONFIG = option("--config", "config_path", metavar="FILE", envvar="CGWATCH_CONFIG", help="a YAML file of settings")


def setting_flags(*keys: str, own: str | None = None, hidden: bool = False) -> list[click.Option]:
    """A flag for each of these top-level keys, and for every setting in those that are sections.

    The command's `own` section loses its prefix: `burst.dry-run` is `cgwatch burst --dry-run`.
    A switch named `enabled` also goes by the name of its section: `rescue.enabled` is `--rescue`.
    """
    settings = (each for each in settings_named(*keys, *([own] if own else [])) if each.kind != "nested")
    return [_flag_of(each, own, hidden) for each in settings]


def _flag_of(setting: Setting, own: str | None, hidden: bool) -> click.Option:
    name = "-".join(setting.path[1:] if setting.path[0] == own else setting.path)
    default = format_duration(setting.default) if isinstance(setting.default, Duration) else setting.default
    note = " (repeatable)" if setting.kind == "list" else "" if default in (None, False) else f" (default: {default})"
    shared: dict[str, Any] = {"help": setting.description + note, "hidden": hidden}
    if setting.kind == "switch":
        names = dict.fromkeys((name.removesuffix("-enabled"), name))
        return flag(*(f"--{each}/--no-{each}" for each in names), setting.variable.lower(), default=None, **shared)
    return option(
        f"--{name}", setting.variable.lower(), metavar=setting.metavar, multiple=setting.kind == "list", **shared
    )


def load_config(values: dict[str, Any], unread: Collection[str] = ()) -> Config:
    """Take the settings out of a command's values. Flags outrank variables, and those outrank the file."""
    given = {each.key: values.pop(each.variable.lower(), None) for each in settings_named()}
    flags = {key: list(it) if isinstance(it, tuple) else it for key, it in given.items() if it not in (None, ())}
    return Config(values.pop("config_path", None), os.environ, flags, unread)


NODE_FILES = setting_flags("root", "live", "cgroup-root", "proc-root", "pods", "kubeconfig", "node-name", "interval")
THRESHOLDS = setting_flags(*(section.key for section in SECTIONS), hidden=True)
