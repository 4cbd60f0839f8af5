"""The user's samples."""
