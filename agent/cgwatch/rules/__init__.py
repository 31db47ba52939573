"""What Kubernetes, the kernel and language runtimes do, as pure functions."""
