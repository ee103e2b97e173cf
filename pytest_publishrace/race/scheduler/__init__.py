"""One ordered run, a step at a time."""
