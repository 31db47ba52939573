"""A run of resizes as a pure state machine. `run.Run.step` takes an observation and returns the next action."""
