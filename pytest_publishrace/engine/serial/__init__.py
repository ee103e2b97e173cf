"""The check for a race that has none: it must end as some serial order does."""
