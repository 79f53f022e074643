"""`python -m cudnngraph`."""

from .cli import main

raise SystemExit(main())
