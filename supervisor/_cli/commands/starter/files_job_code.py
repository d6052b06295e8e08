"""The stage of a supervisor job. To see a failure report, raise an exception in it."""


def count_words(line: str) -> dict[str, object]:
    return {"text": line, "words": len(line.split())}
