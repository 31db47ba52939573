"""A change to a pod as data, and the text and command made from it."""
