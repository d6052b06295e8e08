"""What workers are told of the program, so that they see it as it is. Their side is `_child/program`.

`versions` pickles code with the script's globals, as `stage_code` does for a pipeline. The `reach` of that code gives
the `module_variables` and `patches` that go with it, in a snapshot of the `program`. `watches` notice a change in any
of them, and for requests a `look_budget` decides how often to ask.
"""
