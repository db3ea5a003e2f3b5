"""The node agent: it reports the node's devices, and delivers to each container what its allocation says."""
