"""Trials, their scheduling, the job directory, and what its results add up to."""
