"""What each command does, once its arguments are parsed.

`run` and `check` take a file, and `launch_ranks` makes the same from its flags and `torchrun`'s. `remote` asks a
running daemon, while `past`, `skipped` and `replay` read its state. `init` writes the files in `starter`.
"""
