"""The extended resources that count as GPUs with no configuration."""

from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class GpuResource:
    gpus_per_unit: Fraction
    model_labels: tuple[str, ...]  # node labels that may hold the product; the first one present wins


_WHOLE = Fraction(1)

BUILT_IN = {
    "nvidia.com/gpu": GpuResource(_WHOLE, ("nvidia.com/gpu.product",)),
    "amd.com/gpu": GpuResource(_WHOLE, ("amd.com/gpu.product-name", "beta.amd.com/gpu.product-name")),
    "gpu.intel.com/i915": GpuResource(_WHOLE, ("gpu.intel.com/product",)),
    "gpu.intel.com/xe": GpuResource(_WHOLE, ("gpu.intel.com/product",)),
    "tencent.com/vcuda-core": GpuResource(
        Fraction(1, 100), ("gaia.tencent.com/gpu-model", "tkestack.io/gpu-model", "nvidia.com/gpu.product")
    ),
}
