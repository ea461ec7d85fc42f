"""What relays and rooms share: scanning traffic that knows nothing of handoffs."""
