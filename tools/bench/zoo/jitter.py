"""Where in a CFS period a piece of work falls decides its stall, so a short run must cover the period evenly."""

import random

_STRATA = 8


def even_shares(seed):
    """Random numbers from 0 to 1, of which each eight in turn fall one into each eighth."""
    chance = random.Random(seed)
    while True:
        for stratum in chance.sample(range(_STRATA), _STRATA):
            yield (stratum + chance.random()) / _STRATA
