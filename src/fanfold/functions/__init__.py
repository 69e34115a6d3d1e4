"""What expressions call. A language binds its own names and rules to these."""
