"""`gpuslice autoscaler`: what a node autoscaler must be told of nodes that do not exist yet."""
