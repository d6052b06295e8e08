"""`Pipeline.run`: a program's stages, with a source and a sink of `files`, as the job that a TOML file would spell."""
