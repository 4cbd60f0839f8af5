"""What a build writes: the report, the manifest and the compiled files."""
