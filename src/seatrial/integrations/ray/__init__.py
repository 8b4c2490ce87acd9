"""Running a job's tries on a Ray cluster. See docs/providers.md."""
