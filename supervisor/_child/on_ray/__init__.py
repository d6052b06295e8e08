"""A stage's workers as Ray actors. They run the code of any worker; Ray carries what its sockets would."""
