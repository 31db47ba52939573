"""One function for each command, from a typed request to a typed result. Nothing here parses flags or prints."""
