"""A real Kubernetes cluster on one machine. Only the GPU driver libraries are simulated."""
