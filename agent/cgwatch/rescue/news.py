"""What a rescue tells people. Each piece of news becomes an Event, a line in the log and a count."""

from typing import Literal

from msgspec import Struct

from cgwatch.model.finding import Subject
from cgwatch.rules.rescue import RescuedField

RescueOutcome = Literal["raised", "put-back", "dry-run", "refused", "not-landed", "bad-ceiling"]


class RescueNews(Struct, frozen=True):
    outcome: RescueOutcome
    subject: Subject
    field: RescuedField
    message: str
    identity: str = ""  # tells it from other news of the same outcome
    times_s: dict[str, float] = {}  # how long the steps took
    maybe_told: bool = False  # an earlier agent may have told it
