"""The benchmark cases. Every module here is imported, and registers its cases with `case_registry.register_case`."""
