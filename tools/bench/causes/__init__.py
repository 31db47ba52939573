"""Real workloads on the lab's node, each built to be slow, to die, or only to look so."""
