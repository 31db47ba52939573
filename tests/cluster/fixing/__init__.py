"""What the tests of `kubectl cgwatch fix` share."""
