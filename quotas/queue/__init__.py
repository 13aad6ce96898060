"""The line: who is next, what is reserved for whom, and when jobs start and end."""
