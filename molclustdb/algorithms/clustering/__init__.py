"""BitBIRCH, Butina, Jarvis-Patrick and Leiden on arrays. `methods.Clusterer` is the entry point."""
