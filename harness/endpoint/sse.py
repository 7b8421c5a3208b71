"""Reading JSON and server-sent events, including from servers that do not follow the standards."""

import json

import msgspec

from harness.endpoint.apis.base import Json, Stream

_decode = msgspec.json.Decoder(Json).decode


def read_json(data: bytes) -> Json:
    """Parse a JSON object, tolerating bad UTF-8 and control characters. Raise ValueError if it is not one."""
    try:
        return _decode(data)
    except (msgspec.DecodeError, UnicodeError):
        # A model can stop in the middle of a character, and the rest of its reply is still good.
        loose = json.loads(data.decode("utf-8-sig", errors="replace"), strict=False)
        return _decode(json.dumps(loose, ensure_ascii=False).encode(errors="replace"))


# This is not a library's reader, because the client must cap the bytes of an unfinished event, and must
# redact and relay whole lines before they are parsed.
class EventReader:
    """Passes each server-sent event to `stream`, wherever the chunks of bytes begin and end."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._unfinished_line = bytearray()
        self._unfinished_data = bytearray()
        self._events = 0

    @property
    def progress(self) -> int:
        """A count that grows with the reply. Any event counts, unless the stream can tell output from pings."""
        counted = self._stream.output_events
        return self._events if counted is None else counted

    @property
    def unfinished_bytes(self) -> int:
        return len(self._unfinished_line) + len(self._unfinished_data)

    def whole_lines(self, chunk: bytes) -> bytes:
        """Return the lines that `chunk` completes. An empty chunk is the end of the stream."""
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1
        if chunk and not end:
            self._unfinished_line += chunk
            return b""
        lines = bytes(self._unfinished_line) + chunk[:end]
        self._unfinished_line[:] = chunk[end:]
        return lines

    def read(self, lines: bytes) -> None:
        for line in lines.removeprefix(b"\xef\xbb\xbf").splitlines():
            if line.startswith(b"data:"):
                self._take(line[5:].strip())
            elif line.startswith(b"error:"):  # older llama.cpp servers
                self._stream.take({"error": read_json(line[6:])})
            elif not line and self._unfinished_data:
                self._stream.take(read_json(bytes(self._unfinished_data)))
                self._unfinished_data.clear()
                self._events += 1

    def _take(self, data: bytes) -> None:
        if self._unfinished_data:
            self._unfinished_data += b"\n" + data
        elif data == b"[DONE]":
            self._stream.ended |= self._stream.ends_with_done
        elif data:
            try:
                event = read_json(data)
            except ValueError:  # an event may span several lines
                self._unfinished_data += data
            else:
                self._stream.take(event)
                self._events += 1
