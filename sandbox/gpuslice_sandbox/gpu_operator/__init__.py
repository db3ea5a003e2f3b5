"""A stand-in for what NVIDIA's GPU Operator, from 25.10, does to a node. docs/sandbox.md lists what it copies."""
