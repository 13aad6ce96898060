"""The tree of teams and the currency, as they were at each time."""
