"""The benchmark: tidegate beside its peers and a floor, in one run."""
