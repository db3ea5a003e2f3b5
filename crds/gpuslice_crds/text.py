"""Text that somebody else wrote, made safe for a terminal."""


def printable(text: str) -> str:
    """Spells out escape codes, line breaks and the like, so that they can neither act nor forge a line."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
