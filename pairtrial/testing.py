"""The same objects as in `harness.testing`."""

from harness.testing import Reply, Request, Result, Simulator, bash, try_arm

__all__ = ["Reply", "Request", "Result", "Simulator", "bash", "try_arm"]
