"""Other libraries' errors, as part of ours."""


def one_line(error: Exception) -> str:
    """An error's type and message, with its line breaks taken out."""
    return " ".join(f"{type(error).__name__}: {error}".split())
