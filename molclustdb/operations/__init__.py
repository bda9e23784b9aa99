"""The use cases, in one package for each subject. Operations own the transactions."""
