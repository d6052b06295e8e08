"""The public classes, blocking and async. Each has a file of its name, and the rest is what two of them share."""
