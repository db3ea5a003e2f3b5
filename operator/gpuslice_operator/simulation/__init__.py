"""Replays requests through the product's own placement, with no cluster. No I/O."""
