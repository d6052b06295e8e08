"""Sending code that is not `importable` on the other side.

The `shipper` pickles it. For workers that last, `fingerprints` tell what has changed since.
"""
