"""The ready tissue model: one network for T1, T2 or both at any age, taught by synthetic scans."""
