"""Our own types. Nothing here does I/O or reads a clock."""
