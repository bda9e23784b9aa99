"""Install, upgrade and check the `molclust` schema."""
