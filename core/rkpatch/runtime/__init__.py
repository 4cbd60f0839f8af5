"""Running a graph, and comparing what it gives."""
