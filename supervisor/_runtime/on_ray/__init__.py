"""Workers that are Ray actors, as the supervisor sees them. The actors' side is `_child/on_ray`."""
