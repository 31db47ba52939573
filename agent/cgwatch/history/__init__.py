"""The past: recordings, the last hour in memory, and what a run of reports said over time."""
