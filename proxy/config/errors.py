"""The one error that flags and config files raise."""


class ConfigError(ValueError):
    """Everything that is wrong with a configuration, a line for each fault."""

    def __init__(self, *faults: str) -> None:
        # Paths come from the user, and the simulator prints faults as they are.
        self.faults = tuple(each if each.isprintable() else repr(each) for each in faults)
        super().__init__("\n".join(self.faults))
