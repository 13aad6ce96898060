"""Who holds and uses which GPUs. Every write takes one lock and raises one revision."""
