"""Who holds which item.

A stage's `ledger` cuts a `bundle` of `chunk`s from one of the `feeds`, gives it to one of its `lanes`, and has
`reorder` pass the results on, while a `lookout` sees to lanes that are silent. A failed call gets a `verdict` by the
stage's `policy`, and may join the `reruns`. A `flow` chains the ledgers of a pass, and its `frontier` says how far
that has come.
"""
