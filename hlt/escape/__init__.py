"""Hallucination escape: one query under six tool configurations, and the scores over them."""
