"""BitBIRCH: the default pipeline and the classic tree. `pipeline` is the entry point."""
