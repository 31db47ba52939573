"""What the topics about sockets share: the counters and tables of a network namespace, and how they are judged."""
