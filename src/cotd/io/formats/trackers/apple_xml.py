"""Streaming the Record elements of Apple Health's export.xml.

The text is tokenized, not parsed as XML. Several iOS versions write a malformed DTD, repeated
attributes and control characters, which XML parsers reject; and a tokenizer has no entities.
"""

import codecs
import json
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cotd.errors import DataError
from cotd.io.file_limits import check_byte_count
from cotd.io.formats.heads import HEAD_BYTES, normalize_head
from cotd.io.formats.members import MAX_TOTAL_BYTES, Member

CHUNK_BYTES = 1 << 22
MAX_ELEMENT_BYTES = 20_000_000
ROOT_PATTERN = re.compile(rb"<(!DOCTYPE\s+)?HealthData\b")
# An unclosed section extends to the end of the chunk.
IGNORED_SECTION = re.compile(rb"(?s)<!--.*?(?:(-->)|\Z)|<!\[CDATA\[.*?(?:(\]\]>)|\Z)")
ATTRIBUTES = ("type", "sourceName", "device", "unit", "startDate", "endDate", "value")
IS_NESTED = "isNested"  # the column that marks the children of a Correlation


def is_export(member: Member) -> bool:
    start = normalize_head(member.read_start(HEAD_BYTES)) if member.suffix == ".xml" else b""
    return bool(ROOT_PATTERN.search(start))


def iterate_record_tables(member: Member) -> Iterator[pa.Table]:
    """Yield tables with a text column for each of `ATTRIBUTES`, and the column `IS_NESTED`."""
    check_byte_count(member.name, member.size, MAX_TOTAL_BYTES)
    depth, is_closed = 0, False
    for chunk in _iterate_chunks(member):
        tags = pc.split_pattern(pa.array([chunk], pa.binary()), b"<").values
        is_start, is_end, is_record = (
            pc.starts_with(tags, prefix).to_numpy(zero_copy_only=False)
            for prefix in ("Correlation", "/Correlation", "Record")
        )
        is_start[is_start] = ~pc.match_substring_regex(tags.filter(is_start), r"/>\s*$").to_numpy(
            zero_copy_only=False
        )
        depths = depth + np.cumsum(is_start.astype(np.int32) - is_end)
        depth = int(depths[-1])
        is_closed |= bool(pc.starts_with(tags, "/HealthData").true_count)
        if is_record.any():
            columns = _extract_attributes(tags.filter(is_record), member)
            yield pa.table(columns | {IS_NESTED: depths[is_record] > 0})
    if not is_closed:
        raise DataError(f"{member.name} ends before </HealthData>, so the export is incomplete")


def _iterate_chunks(member: Member) -> Iterator[bytes]:
    """Yield UTF-8 text that ends between elements, without comments and CDATA sections."""
    encoding = json.detect_encoding(member.read_start(4))
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    pending, byte_count = b"", 0
    with member.open_stream() as stream:
        while block := stream.read(CHUNK_BYTES):
            check_byte_count(member.name, byte_count := byte_count + len(block), MAX_TOTAL_BYTES)
            text = pending + (block if "utf-8" in encoding else decoder.decode(block).encode())
            complete, pending = _split_complete_elements(text, member)
            check_byte_count(f"an element of {member.name}", len(pending), MAX_ELEMENT_BYTES)
            yield complete
    yield b"" if pending.startswith(b"<!") else pending


def _split_complete_elements(text: bytes, member: Member) -> tuple[bytes, bytes]:
    unclosed = b""
    if b"!" in text:  # one byte is found several times faster than two
        parts, position = [], 0
        for match in IGNORED_SECTION.finditer(text):
            parts.append(text[position : match.start()])
            position, unclosed = match.end(), b"" if match.lastindex else match[0]
        text = b"".join([*parts, text[position:]])
        if b"<!ENTITY" in text:
            problem = f"{member.name} declares XML entities, which are never expanded"
            raise DataError(f"{problem}; Apple Health does not write them")
    end = len(text) if unclosed else max(text.rfind(b"<"), 0)
    return text[:end], unclosed or text[end:]


def _extract_attributes(tags: pa.Array, member: Member) -> dict[str, pa.Array]:
    """Split tags at their quotes, after which attribute names and values alternate."""
    split = pc.split_pattern(tags, b'"')
    tokens, offsets = split.values, split.offsets.to_numpy()
    pair_counts = (np.diff(offsets) - 1) // 2
    rows = np.repeat(np.arange(len(tags)), pair_counts)
    name_indices = 2 * np.arange(len(rows))
    name_indices += (offsets[:-1] - 2 * (np.cumsum(pair_counts) - pair_counts))[rows]
    encoded = pc.dictionary_encode(tokens.take(name_indices))
    names = [
        b"".join(text.rstrip(b"= \t\r\n").split()[-1:]).decode(errors="replace")
        for text in encoded.dictionary.to_pylist()
    ]
    lookup = np.array([ATTRIBUTES.index(n) if n in ATTRIBUTES else -1 for n in names], np.intp)
    # Assigned in reverse, so that the first of a repeated attribute is kept. The last row takes
    # the attributes that are not used.
    indices = np.full((len(ATTRIBUTES) + 1, len(tags)), -1)
    indices[lookup[encoded.indices.to_numpy()][::-1], rows[::-1]] = name_indices[::-1] + 1
    try:
        return {
            name: tokens.take(pa.array(each, mask=each < 0)).cast(pa.string())
            for name, each in zip(ATTRIBUTES, indices, strict=False)
        }
    except pa.ArrowInvalid:
        raise DataError(f"{member.name} is not text in UTF-8 or UTF-16") from None
