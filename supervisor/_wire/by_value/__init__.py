"""Sending code that is not `importable` on the other side.

The `shipper` pickles it. For workers that last, `versions` sends what has changed since, and `parcels` takes it in.
"""
