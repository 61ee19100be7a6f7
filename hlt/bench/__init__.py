"""Conversations in, benchmark items and scores out.

`items` and `stored` are the format, and `job` finds a source's items. In a log, `gold` finds the `decisions`, and
`build` takes pollution from `mining` and the audit or plants it with `interventions`, and adds the `oracle` view.
"""
