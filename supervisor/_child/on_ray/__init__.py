"""A stage's workers as Ray actors. They run the code of any worker; Ray carries what its sockets would.

The `driver` holds a `relay` for each `actor`, whose `actor_link` and `outbox` stand in for the data socket.
"""
