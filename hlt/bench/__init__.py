"""Conversations in, benchmark items and scores out.

`items` and `stored` are the format, and `job` finds a source's items. A log goes through `decisions` and `gold`
to `build`, which drops the `doubts`, takes pollution from `mining` and the audit or plants it with `interventions`,
and adds the `oracle` view.
"""
