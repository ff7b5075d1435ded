"""3D-DenseSeg (Bui, Shin and Moon 2017)."""
