"""What the operator knows: the objects it has seen, and the room it has promised. No I/O."""
