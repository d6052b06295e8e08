"""What an operator sees of a daemon.

`process_status` and `stuck_calls` say what is going on. The `control_socket`, `metrics`, `systemd` and `alerts`
tell it.
"""
