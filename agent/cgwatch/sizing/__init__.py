"""From a workload's long history to the requests and limits that it should have."""
