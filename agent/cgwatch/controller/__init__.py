"""Turns node conditions and DaemonSet gaps into taints: a pure plan and an apply."""
