"""The cost of planning after one pod ends, on a small and a large full cluster."""
