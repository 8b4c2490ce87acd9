"""Token counts."""

from dataclasses import dataclass


@dataclass
class Usage:
    input_tokens: int = 0
    """Includes `cached_tokens`."""
    cached_tokens: int = 0
    output_tokens: int = 0
    calls: int = 0

    def add(self, other: "Usage") -> None:
        self.input_tokens += other.input_tokens
        self.cached_tokens += other.cached_tokens
        self.output_tokens += other.output_tokens
        self.calls += other.calls
