"""Between the ledger and the planner: its rows as jobs, and its decisions as rows."""
