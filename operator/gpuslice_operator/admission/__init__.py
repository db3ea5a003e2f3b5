"""What the webhooks change in a pod, and what they warn about. No I/O."""
