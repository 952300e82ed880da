"""The same as `weber-mi run`: python run_all.py --model gpt2 --quick"""

import sys

try:
    from weber_mi.cli.main import main
except ModuleNotFoundError as error:
    sys.exit(
        f"Error: this Python has no module {error.name!r}, so weber_mi is not installed in it. Run "
        "`pip install .` in this folder, or `make run`, which installs into .venv."
    )

if __name__ == "__main__":
    main(["run", *sys.argv[1:]], prog_name="weber-mi")
