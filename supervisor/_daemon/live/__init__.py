"""The live display, of the command or a program: each stage's `progress`, in the `footer` of a `terminal`."""
