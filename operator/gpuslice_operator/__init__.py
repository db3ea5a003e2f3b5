"""The operator: it chooses devices, and records the choice in GPUAllocations."""
