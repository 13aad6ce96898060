"""One day of a trace through the real scheduler, against its replay."""
