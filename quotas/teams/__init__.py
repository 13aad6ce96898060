"""What each team has and uses."""
