import sys

from abstain.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
