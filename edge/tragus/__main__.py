import sys

from tragus.cli import main

sys.exit(main())
