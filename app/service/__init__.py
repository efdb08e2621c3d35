"""What the HTTP service keeps and does, apart from HTTP: its store, jobs and workers."""
