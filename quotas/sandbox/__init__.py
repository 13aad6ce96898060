"""A real control plane with made-up nodes, for the demo, the tests and the benchmarks."""
