"""What a job's nodes agree on: who takes part in a run (`meeting`), and afterwards what has happened (`accounts`).

These are only the rules. `_cluster` carries the messages.
"""
