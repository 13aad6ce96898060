"""The tables of the ledger, and of its copy of the cluster."""
