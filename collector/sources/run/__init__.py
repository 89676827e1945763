"""`quotamark run`: starts a program behind a forward proxy of its own, and reports its calls."""
