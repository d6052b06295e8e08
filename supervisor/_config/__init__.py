"""From a TOML file to checked values.

`document` parses the file, `keys` reads each table by its options' declarations, and `config` makes the records that a
run is given. None of that looks at the user's files: `paths` does, just before a run. `locate` finds the state even of
a file that is broken.
"""
