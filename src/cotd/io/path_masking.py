"""Masking paths in errors, which may come before a file has shown its owner's name."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cotd._utils.names import split_words
from cotd.errors import DataError
from cotd.io.file_channels import SIGNAL_NAME
from cotd.io.files import split_name

SHOWN_WORD = re.compile(
    r"\w|data|export|file|subject|participant|patient|heart|rate|time|series|daily|hourly|minute"
    r"|seconds|narrow|wide|merged|entries|acc|ibi|rr|raw|apple|health|fitbit|takeout|garmin|polar"
    r"|dexcom|clarity|libre(view)?|nightscout|actiwatch|actigraph"
)


def mask_file_name(name: str) -> str:
    """Mask the words of a file's name that could be a person's."""

    def mask_word(match: re.Match[str]) -> str:
        words = SIGNAL_NAME.sub("", split_words(match[0])).split()
        return match[0] if all(map(SHOWN_WORD.fullmatch, words)) else "***"

    stem = split_name(Path(name))[0]
    return re.sub(r"[^\W\d_]+", mask_word, stem) + name[len(stem) :]


@contextmanager
def mask_paths(files: Sequence[Path]) -> Iterator[None]:
    """In a `DataError`, drop the directories of `files` and mask their names."""
    try:
        yield
    except DataError as error:
        raise DataError(_mask_text(str(error), files)) from None


def _mask_text(text: str, files: Sequence[Path]) -> str:
    replacements, numbers = {}, []
    for number, file in enumerate(files, 1):
        if (stem := split_name(file)[0]) not in text:
            continue
        if len(files) > 1 and str(file) in text:
            numbers.append(number)
        replacements[file.name] = replacements[str(file)] = mask_file_name(file.name)
        parents = file.absolute().parent.parts
        for depth in range(len(parents)):  # as an id, or as what `name_pattern` is matched with
            parts = [*parents[len(parents) - depth :], stem]
            replacements[repr("/".join(parts))] = repr("/".join(map(mask_file_name, parts)))
    if not replacements:
        return text
    pattern = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    text = re.sub(rf"(?<!\w)({pattern})", lambda match: replacements[match[0]], text)
    return f"{text} (file {numbers[0]:,} of {len(files):,})" if numbers else text
