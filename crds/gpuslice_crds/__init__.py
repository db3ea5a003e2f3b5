"""The two custom resources, and the rules that operator and agent must agree on."""
