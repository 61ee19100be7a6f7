"""Probes that notice a conflict, and the attention bias that they switch on."""

from hlt.escape.guard.policy import guarded

__all__ = ["guarded"]
