"""Named selections of compounds: ranked picks, and splits for machine learning."""
