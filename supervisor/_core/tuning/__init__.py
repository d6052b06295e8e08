"""How many workers a stage should have, and what holds a run back.

`load` and `samples` measure. From such measures, `scaling` decides during a run, and `advice` speaks at its end.
"""
