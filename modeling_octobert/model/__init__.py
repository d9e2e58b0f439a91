"""All that a saved checkpoint needs. The files are flat, since transformers copies them by their imports."""
