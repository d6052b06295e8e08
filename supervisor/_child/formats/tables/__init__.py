"""For stages that take and return tables. Between them, rows are in Arrow's columns."""
