"""Result types that operations return, and their text and HTML formatting."""
