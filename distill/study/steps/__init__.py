"""The units of work that the store keeps."""
