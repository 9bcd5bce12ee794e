"""The bound on a head's dropout."""


def check_dropout(share: float) -> None:
    if not 0 <= share < 1:
        raise ValueError("dropout must be at least 0 and below 1")
