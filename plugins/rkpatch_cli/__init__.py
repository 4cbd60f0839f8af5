"""The command line: flags, recipes and the report for a person. This file imports nothing, so --version is quick."""
