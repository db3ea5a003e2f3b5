"""The first release's names for what is in `scheduling`, kept for the programs that use them."""
