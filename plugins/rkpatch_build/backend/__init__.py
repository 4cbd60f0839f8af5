"""The interface of a vendor's compiler, and the files that it is given."""
