"""One stage's processes.

A `worker_set` keeps them going, and each `worker_process` carries its ledger's messages. `call_failures` and `timeouts`
deal with calls that go wrong. The rest looks after their memory, their number and their trace.
"""
