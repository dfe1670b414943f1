"""The command's entry point."""

from voxfleet_shared.memory import importing


def run() -> None:
    with importing():
        from voxfleet.main import main
    main()


if __name__ == "__main__":
    run()
