"""A real Redis or Valkey behind a proxy, as a service of the engine."""
