class DeliveryError(Exception):
    """Its message names the cause, and never the channel's URL or secret."""

    def __init__(self, cause: str, *, lasting: bool = False, wait_s: float = 0) -> None:
        super().__init__(cause)
        self.lasting = lasting  # the same message would be turned away again
        self.wait_s = wait_s  # as the receiver asked
