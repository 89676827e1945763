"""Who may come in, what each may do, and who changed what."""
