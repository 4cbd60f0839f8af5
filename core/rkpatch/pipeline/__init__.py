"""The way of a model from its file to a report, and the plugins that take part."""
