_IRREGULAR = {"url": "the URL", "headers": "--header", "facts": "--set"}


def flag_of(argument: str) -> str:
    """What the command line calls an argument of `bench`."""
    return _IRREGULAR.get(argument) or "--" + argument.replace("_", "-")
