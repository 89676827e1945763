"""Pure functions: no database, network or clock."""
