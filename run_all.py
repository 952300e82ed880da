"""The same as `weber-mi run`: python run_all.py --model gpt2 --quick"""

import sys

from weber_mi.cli.main import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]], prog_name="weber-mi")
