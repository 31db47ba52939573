"""The small HTTP server of the long-running commands."""
