"""What the supervisor and its children share: frames, pickling, shared memory."""
