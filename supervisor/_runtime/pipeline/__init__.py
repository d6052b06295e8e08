"""Stages, chained, for ordered passes over a source.

`layout` works out the processes, and the `engine` has worker sets do what the flow decides. The other files each add
one thing to a pass.
"""
