"""Ranks on several nodes, which meet through etcd."""
