"""Writing a study's episodes in other people's formats."""
