"""The long-running agent: its loop, threads and HTTP servers."""
