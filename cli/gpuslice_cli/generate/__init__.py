"""The files that are derived from the code and the chart. `make generate` writes them."""
