"""`supervisor run`: run after run of a file. It knows no terminal, signal handler or exit status.

The `daemon` makes a `process_run`, or a `pipeline_run` from a `plan`, and answers commands meanwhile: `reload`, a stop,
or the restart of one of its `services`. `resume` ties a run to the state, and `admin` shows it to an operator.
"""
