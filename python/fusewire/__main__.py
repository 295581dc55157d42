import sys

from fusewire._command import main

sys.exit(main())
