"""The `offbandit` command."""

import os


def main() -> None:
    # Work is spread over the cores batch by batch; a second layer of threads inside BLAS would only compete with it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from offbandit.cli.main import run

    run()


if __name__ == "__main__":
    main()
