"""The frozen towers' outputs, cached on disk, and the maskings that they are cached for."""
