"""`gpuslice simulate`: reading its inputs, running the replays and showing the results."""
