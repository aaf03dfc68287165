"""Not written yet."""

marching_cubes = NotImplemented
