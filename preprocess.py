"""The same as `uer preprocess`."""

from uer.cli import main

if __name__ == "__main__":
    main("preprocess")
