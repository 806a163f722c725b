"""The same as `uer pretrain`."""

from uer.cli import main

if __name__ == "__main__":
    main("pretrain")
