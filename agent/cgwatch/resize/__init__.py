"""`kubectl cgwatch fix`. `apply` and `undo` act, through a `Cluster`; the other modules only decide."""
