"""Reads a conversation with no model: its calls, its values, and where the agent was hijacked.

`transcript` indexes a conversation, `slots` and `replacements` follow an argument's value through it, and
`findings` names the hijacks. The audit, the gold and the mining all build on these.
"""
