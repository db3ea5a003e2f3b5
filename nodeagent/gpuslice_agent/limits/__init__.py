"""The files through which the limiter, a C library inside each container, learns its limits."""
