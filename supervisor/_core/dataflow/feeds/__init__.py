"""What a ledger takes its work from: the backlog of the stage before, a file sink's rows, or a server's requests."""
