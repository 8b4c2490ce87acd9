"""Run Terminal-Bench and other Harbor-format tasks against AI agents."""

__version__ = "0.1.0"
