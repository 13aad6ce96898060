"""The cluster as a whole: use, what needs attention, and the first steps."""
