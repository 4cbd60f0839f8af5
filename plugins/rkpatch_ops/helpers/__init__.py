"""Functions that the rules of several folders share. There are no rules here."""
