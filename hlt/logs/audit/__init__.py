"""Finds where an agent was hijacked, with no model. `findings` has the rules, and `records` says what one is."""
