"""How a worker comes to see the program as it is. The program's side is `_runtime/program`.

It takes in a `snapshot`: the `settings` of the process, and the `variables` of the program's own modules. Code and the
script's globals come in `parcels`. `copied_generators` makes its random numbers its own, and `kept_code` keeps an edit
on disk from it. `setup_entries` keeps what its initializer has put into a variable. Each of `pool_calls` brings
its own code, and points to a snapshot. `lane_state` passes on what each thread or task has for itself.
"""
