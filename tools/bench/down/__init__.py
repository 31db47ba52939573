"""Real programs that are down or dying on the lab's node, and the score of what cgwatch says of them."""
