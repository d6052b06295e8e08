"""What a run prints for people.

All of it goes through the `console`: log lines, with the live display below them, and at the end the `summary`.
"""
