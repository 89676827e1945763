#!/usr/bin/env python3
from dashboard.commands.main import main

if __name__ == "__main__":
    main()
