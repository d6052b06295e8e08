"""From the guard to a child's role.

The `guard` forks the `keeper`, which forks every child, and either can `sweep` up all that is below it. A child then
lives in `bootstrap`, which sets the process up and calls its role. The guard is a fresh interpreter, or else a
`safe_fork` of the program.
"""
