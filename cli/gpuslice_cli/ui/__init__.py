"""`gpuslice ui`: a read-only page on loopback. Its figures come from the code of `top`, `why` and `usage`."""
