from seatrial.sandboxes.output import ExecResult

__all__ = ["ExecResult"]
