"""What days of history say that a container needs. `recommend/` turns that into values."""
