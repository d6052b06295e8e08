"""Jobs in parts: their `sizes`, a `simulation` of a large cluster, and a small real one `beside_ray_data`."""
