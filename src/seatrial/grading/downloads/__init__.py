"""A cache on the host for what verifiers download. `docs/scores.md` gives its rules."""

from seatrial.grading.downloads.cache import DownloadCache, Downloads

__all__ = ["DownloadCache", "Downloads"]
