"""One run of a sweep: its checks, its loop of sending jobs to Ray, its progress and its stop."""
