"""What to write next so that the API server says what the ledger does. Each returns one step, and does no I/O."""
