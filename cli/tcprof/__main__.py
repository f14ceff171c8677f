"""Where the process starts. It imports nothing until Ctrl-C can be taken quietly."""


def main() -> None:
    try:
        from tcprof import interrupts

        interrupts.install()
        from tcprof import main as command

        command.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
