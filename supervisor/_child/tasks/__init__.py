"""The roles of a child that does one thing: it runs a `function` or a `script`.

Either can say what it was doing when the stop came. The `errands` are the functions of our own that run this way.
"""
