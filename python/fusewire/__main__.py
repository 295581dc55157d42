import sys

from fusewire._cli.command import main

sys.exit(main())
