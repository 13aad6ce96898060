"""The checks of `gpuquota doctor`. None of them changes anything."""
