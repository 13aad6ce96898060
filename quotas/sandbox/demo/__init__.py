"""The made-up organisation that `gpuquota demo` shows."""
