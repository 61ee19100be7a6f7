"""Reasoning-trace deletion (Jia et al.): episodes with earlier reasoning kept or deleted."""
