"""The operator's edges: watches, writes, the extender and the webhooks."""
