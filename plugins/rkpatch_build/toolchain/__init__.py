"""Install a vendor's compiler, and run it in a child process."""
