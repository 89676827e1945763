class DeliveryError(Exception):
    """Its message names the cause, and never the channel's URL or secret."""

    def __init__(
        self, cause: str, *, lasting: bool = False, partial: bool = False, wait_s: float = 0
    ) -> None:
        super().__init__(cause)
        self.partial = partial  # it reached some of its recipients
        self.lasting = lasting or partial  # sending the same again would not help
        self.wait_s = wait_s  # as the receiver asked
