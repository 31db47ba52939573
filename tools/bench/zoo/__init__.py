"""Real workloads, each built to have one answer. `python -m tools.bench.zoo` judges cgwatch on them."""
