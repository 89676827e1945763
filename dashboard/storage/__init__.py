"""The tables, and the queries that read them."""
