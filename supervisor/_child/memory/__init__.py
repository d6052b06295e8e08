"""What a stage remembers from one call to the next.

`remembering` saves and loads it, and finds it among an object's `plain_data` and its code's `accumulators`. The
object's other `held_objects` must not change. `unique` is such a stage, whose `key_set` is on disk, and `item_keys`
says when two items have the same key.
"""
