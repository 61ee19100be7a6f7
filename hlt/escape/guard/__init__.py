"""Guards: a router that chooses the tool, or a probe that switches on an attention bias."""
