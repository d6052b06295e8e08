"""`Pool`: single calls from a server, made by one crew."""
