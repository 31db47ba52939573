"""The sentences for a recommendation or a refusal."""

from cgwatch.model.diagnosis import Advice
from cgwatch.model.field import resource_of
from cgwatch.model.finding import Fix
from cgwatch.model.need import Recommendation, Refusal
from cgwatch.model.text import format_duration
from cgwatch.model.verification import name_of, show_amount

_REFUSALS = {
    "fits": "its present value is close enough",
    "harmed": "it is stalled or killed as it is",
    "growing": "its memory is still growing",
    "guaranteed": "a Guaranteed pod's request stays equal to its limit",
    "HPA": "an HPA scales on its {resource}",
    "VPA": "a VPA sets its {resource}",
    "unknown": "nothing is known of {unknown}",
}


def why_not(result: Recommendation | Refusal) -> str:
    """Return what kept the value from the one wanted, in words that follow "but"; empty if nothing did."""
    if result.cap:
        return result.cap.text
    if isinstance(result, Recommendation):
        return ""
    resource = resource_of(result.need.field).replace("cpu", "CPU")
    return _REFUSALS[result.code].format(resource=resource, unknown=" or ".join(result.need.unknown))


def remarks(result: Recommendation | Refusal) -> str:
    """Return the sentences that go with a result: what held it, the time that it buys, and an HPA's answer to it."""
    need, sentences = result.need, []
    if why := why_not(result):
        sentences.append(f"It needs a {name_of(need.field)} of {show_amount(need.field, result.wanted)}, but {why}.")
    if isinstance(result, Refusal):
        return " ".join(sentences)
    if result.buys_s and need.cause == "leak":
        buys = format_duration(result.buys_s)
        sentences.append(f"That is no cure, and buys only about {buys}: find the leak, or bound what grows.")
    elif result.buys_s:
        sentences.append(f"If it keeps growing, that buys only about {format_duration(result.buys_s)}.")
    if result.scaler == "HPA":
        sentences.append("An HPA scales on this resource, and adds replicas later if the request rises.")
    return " ".join(sentences)


def refused(refusal: Refusal) -> Advice:
    """Return the advice that stands in for a value."""
    if refusal.code in ("node-room", "node-size"):
        text = f"{remarks(refusal)} Move it to a node with room."
        return Advice("move", "move it to a node with room", Fix(text), result=refusal)
    summary = "the namespace allows no more" if refusal.code in ("limit-range", "quota") else "no change"
    return Advice("refused", summary, Fix(remarks(refusal)), result=refusal)
