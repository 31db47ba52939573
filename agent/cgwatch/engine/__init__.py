"""Folds frames into a view of the node, runs the checks on it and keeps their findings."""
