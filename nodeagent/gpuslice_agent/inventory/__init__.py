"""The node's devices and their health."""
