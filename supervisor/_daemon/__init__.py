"""What a long-running command needs: signals, state, log files, systemd, the control socket and metrics."""
