"""The forecast of the stall under other CPU limits, as cells of a table, for the terminal and the page."""

from cgwatch.model.explanation import Forecast, WhatIf
from cgwatch.model.text import format_cores, format_share

WHAT_IF_TITLE = "What if: the stall of the same demand under other limits"


def what_if_table(what_if: WhatIf) -> tuple[list[str], list[tuple[str, ...]]]:
    """Return the headings, and a row for each limit. The last column marks the present and the advised limit."""
    bursts = sorted({forecast.burst_percent for forecast in what_if.forecasts})
    by_limit: dict[int, list[Forecast]] = {}
    for forecast in what_if.forecasts:
        by_limit.setdefault(forecast.limit_millicores, []).append(forecast)
    headings = [
        "POD LIMIT" if what_if.level == "pod" else "LIMIT",
        *(f"BURST {n}%" if n else "NO BURST" for n in bursts),
    ]
    rows = (
        (format_cores(limit / 1000), *(_stall(each, what_if) for each in forecasts), _role(limit, what_if))
        for limit, forecasts in by_limit.items()
    )
    return [*headings, ""], list(rows)


def _stall(forecast: Forecast, what_if: WhatIf) -> str:
    likely, most = format_share(forecast.stall_share), format_share(forecast.stall_at_most_share)
    if what_if.demand_hidden and forecast.limit_millicores > (what_if.limit_millicores or 0):
        return most if most == "0%" else f"up to {most}"
    return f"{likely} (up to {most})" if forecast.stall_at_most_share >= forecast.stall_share + 0.01 else likely


def _role(limit: int, what_if: WhatIf) -> str:
    return (
        "now" if limit == what_if.limit_millicores else "advised" if limit == what_if.advised_limit_millicores else ""
    )


def smallest_limit(what_if: WhatIf) -> str:
    """Return a sentence that names the smallest limit that meets the target."""
    goal, smallest = format_share(what_if.target_share), what_if.smallest_limit_millicores
    if smallest is None:
        return f"No limit of its own keeps the stall under {goal}: the pod's other containers use up the pod's."
    sentence = f"The smallest limit that keeps the stall under {goal} is {'at most ' if what_if.demand_hidden else ''}"
    sentence += format_cores(smallest / 1000)
    if (with_burst := what_if.smallest_limit_with_burst_millicores or smallest) < 0.9 * smallest:
        sentence += f", or {format_cores(with_burst / 1000)} with burst"
    return f"{sentence}."
