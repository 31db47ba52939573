"""A real Kubernetes cluster for tests, on a machine with no container engine. See docs/testing.md."""
