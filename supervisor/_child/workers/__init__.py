"""Making calls.

A `worker` builds its stage's `work`, and runs lanes in one of the ways in `mailboxes`. A `lane` takes bundles from the
`link`, and its results go through the `journal` to the `sender`. `source_lane` and `stepping` make a source and a
shared generator look like any other stage. What the calls count goes as `marks`, and between bundles
a lane has `chores`.
"""
