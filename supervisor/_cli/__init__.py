"""The `supervisor` command: arguments, configuration, rendering."""
