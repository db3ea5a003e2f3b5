"""A thin client for the Kubernetes API, shared by operator, agent and sandbox."""
