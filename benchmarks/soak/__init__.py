"""Seeded random pipelines under random faults."""
