"""Which orders to run. Nothing in here does I/O."""
