"""Array views, regions, transforms, filters and threading."""
