"""Real workloads, each built to have one answer. `python -m tests.bench.zoo` judges cgwatch on them."""
