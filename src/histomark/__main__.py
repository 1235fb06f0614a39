"""`python -m histomark`, which is how torchrun starts it."""

from histomark.cli.main import main

raise SystemExit(main())
