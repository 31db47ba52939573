"""The main job with no cluster."""
