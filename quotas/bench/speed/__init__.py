"""How much the scheduler notices the portal, as ratios within one run."""
