"""Made-up history in a real Prometheus."""
