"""Real programs that drop, leak and wait, to judge the findings on sockets, descriptors and blocked threads."""
