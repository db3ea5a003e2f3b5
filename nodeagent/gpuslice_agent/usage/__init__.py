"""What slices really use, measured from outside their containers, and what follows from it."""
