"""Reading, changing and listing files."""
