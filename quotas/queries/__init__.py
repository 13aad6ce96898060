"""What the pages and the REST API show. Each function takes the viewer, and returns only what they may see."""
