"""Parts on a Ray cluster, with the driver and the relay that a stage on Ray has.

Each worker has an actor, its `host`, which runs it under a keeper on that node, with the `shipped_code`. The supervisor
sees a `hosted_process`, and its `ray_parts_engine` asks for as many as the cluster has room for.
"""
