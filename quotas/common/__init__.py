"""Small tools that belong to no capability."""
