import sys

from roughsig.cli import main

sys.exit(main())
