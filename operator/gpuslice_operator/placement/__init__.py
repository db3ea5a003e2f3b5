"""Which devices a demand gets, or why it gets none. Pure functions over a snapshot."""
