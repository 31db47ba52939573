"""One module a command. Each finds its agents, and leaves the rest to the `cgwatch` command of the same name."""
