"""What ordered runs and bursts share: the actors, their held requests, and the clean-up."""
