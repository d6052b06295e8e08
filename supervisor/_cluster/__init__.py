"""Ranks on several nodes, which meet through etcd or through a store that one of them serves.

A `node` waits for the others in the `rendezvous`, and shares alarms and accounts with them in the `exchange`, and where
its ranks stand in the `hang_exchange`. It speaks etcd's protocol (`etcd`) to either store, through a `gateway`. The
files named `store_*` are the launcher's stand-in for etcd. The rules are in `_core/nodes`.
"""
