"""kubectl cgwatch: the commands that only look, from a laptop."""
