"""Decisions, with no I/O and no clock.

At the top is what every layer shares: what users declare (`options`, `upkeep`) and the `kinds` of value that it takes,
what they get back (`report`), and the rules for one child (`lifecycle`, `restart`). The folders decide how items move,
what a failure means, how many workers a stage has, and what a job's nodes agree on.
"""
