"""The supervisor's side of a job in parts: an engine with one stage, whose workers show which step they are in."""
