"""The `gpuslice` command."""

import os

# Placement's arrays are small. More threads would only spin, and each takes memory. numpy reads this as it loads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
