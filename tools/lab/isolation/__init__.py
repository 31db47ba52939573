"""What the controller's tests and its benchmark share."""
