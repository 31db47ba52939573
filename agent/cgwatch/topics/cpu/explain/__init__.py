"""Why one container is stalled, and what other limits would do to it. Pure, like the engine."""
