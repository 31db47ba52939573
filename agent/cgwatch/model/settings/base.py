"""What every section of the settings is made of."""

import re
from functools import cache
from typing import ClassVar, Self

from msgspec import Meta, Struct

_UNITS_S = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_PART = r"([0-9]{1,12}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})(us|ms|s|m|h|d)"


class Duration(float):
    """Seconds, written as 500ms, 10s or 1h30m."""

    @classmethod
    def parse(cls, value: object) -> "Duration":
        """Read a duration such as 1h30m. A bare number is seconds. Raises ValueError."""
        text = str(value).replace(" ", "")
        if text[-1:].isdigit():
            text += "s"
        if not re.fullmatch(f"(?:{_PART})+", text):
            raise ValueError(f"{value!r} is not a duration such as 500ms, 10s or 1h30m")
        return cls(sum(float(number) * _UNITS_S[unit] for number, unit in re.findall(_PART, text)))


def key_of(field_name: str) -> str:
    """Return a field's key in the file. `open_after_s` is written `open-after`, since its value carries the unit."""
    return field_name.removesuffix("_s").replace("_", "-")


class Section(Struct, frozen=True, forbid_unknown_fields=True, rename=key_of):
    """A group of settings. Each field is a key in the file and, unless it holds sections, a flag and a variable.

    Raise ValueError in `__post_init__` to refuse a value.
    """

    refuses_empty_keys: ClassVar[bool] = False
    """Set where a key that is left out matches everything, so that a forgotten value must not pass for that."""


class TopicSection(Section, frozen=True):
    """The settings of one topic, which stand under the topic's name."""

    key: ClassVar[str]

    @classmethod
    def of(cls, settings: Section) -> Self:
        """This section of all the settings; its defaults if they were made without it."""
        return getattr(settings, cls.key, None) or cls._defaults()

    @classmethod
    @cache
    def _defaults(cls) -> Self:
        return cls()


def doc(description: str) -> Meta:
    """The help text of a setting."""
    return Meta(description=description)
