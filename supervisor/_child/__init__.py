"""What runs outside the supervisor. Every child pays for each import in this folder, so keep them light.

A child starts in `boot`, and takes a role from `tasks`, `workers` or `on_ray`. `formats` and `loading` are callables of
our own that workers run. The files here serve every role: `control` tells the supervisor, `stopping` and `leaving` end
the child, and `context` is what users' code sees.
"""
