"""What a long-running command needs: signals, state, log files."""
