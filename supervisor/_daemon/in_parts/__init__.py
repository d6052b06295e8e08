"""A job in parts: whether it can run so (`part_plan`), its `parts_run`, its `part_lock` and its `part_commits`.

A run that is one share of a job learns of the `other_shares` through the `share_records`.
"""
