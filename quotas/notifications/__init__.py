"""Mail, chat and webhooks."""
