"""The one error that flags and config files raise."""


class ConfigError(ValueError):
    """Everything that is wrong with a configuration, a line for each fault."""

    def __init__(self, *faults: str) -> None:
        super().__init__("\n".join(faults))
        self.faults = faults
