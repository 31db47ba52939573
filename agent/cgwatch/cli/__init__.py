"""Parses arguments and prints results, for `cgwatch` and for `kubectl cgwatch`. The work is done in `app`."""
