"""`python -m tenfuse` is the `tenfuse` command."""

from tenfuse.cli import main

raise SystemExit(main())
