"""How a resize travels from the spec to the kernel, and whether one would land. Advice and the resize topic use it."""
