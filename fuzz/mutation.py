"""Turns a fuzzer's bytes into edits of valid input, which reach further than noise does."""

import json

from tests.support.secrets import github_token

# Edits are made around a placeholder, so wherever the key ends up, it is whole.
PLACEHOLDER = "@KEY@"
KEY = github_token("fuzz")
SECRET = KEY.removeprefix("ghp_").encode()

_ODD_VALUES = [
    *(None, True, False, 0, 1, 2, -1, 2**53, 2**64, 10**400, 0.5, 1e-300, 1e308, float("nan")),
    *("", " ", "\0", "\n", "\ud83d", "\ude42", "鍵", "../..", "*", "[", "a.0.b", "x" * 300, "²"),
    *(PLACEHOLDER, "ghp_", "password=", "operator", "[DONE]"),
    *([], {}, [[]], [None], [{}], [PLACEHOLDER], {PLACEHOLDER: 1}, {"": {}}, {"type": []}),
    json.loads("[" * 120 + "]" * 120),
]
_ODD_BYTES = [
    *(b"\r", b"\n", b"\r\n", b"\n\n", b"\0", b"\xff", b"\xef\xbb\xbf", b"\xed\xa0\xbd", b"\\ud83d"),
    *(b'"', b"\\", b"{", b"]", b":", b",", b" ", b"%", b"%00", b"%ff", b"[" * 2000, b"9" * 5000),
    b" " + PLACEHOLDER.encode(),
]


class Choices:
    """Once its bytes run out, every choice is the first, which is always to leave things alone."""

    def __init__(self, data):
        self._data = iter(data)

    def below(self, count):
        number = next(self._data, 0)
        return (number if count <= 256 else number << 8 | next(self._data, 0)) % max(count, 1)

    def one_in(self, count):
        return self.below(count) == count - 1

    def pick(self, options):
        return options[self.below(len(options))]

    def raw(self, most):
        return bytes(self.below(256) for _ in range(self.below(most + 1)))

    def odd_value(self):
        return self.pick(_ODD_VALUES)

    def edit_json(self, value, names=()):
        """A copy with one part replaced, dropped or added. `names` are keys worth adding."""
        if not isinstance(value, dict | list) or not value or self.one_in(8):
            return self.odd_value()
        copy = value.copy()
        place = self.pick(list(copy) if isinstance(copy, dict) else range(len(copy)))
        if self.one_in(6):
            del copy[place]
        elif not self.one_in(4):
            copy[place] = self.edit_json(copy[place], names)
        elif isinstance(copy, dict):
            copy[self.pick([PLACEHOLDER, *names])] = self.pick([copy[place], self.odd_value()])
        else:
            copy.append(copy[place])
        return copy

    def edit_list(self, items):
        """A copy with a few items dropped, repeated or moved."""
        items = list(items)
        for _ in range(self.below(4)):
            if items:
                at = self.below(len(items))
                item = items[at] if self.one_in(2) else items.pop(at)
                if not self.one_in(3):
                    items.insert(self.below(len(items) + 1), item)
        return items

    def edit_bytes(self, data):
        start = self.below(len(data) + 1)
        end = len(data) if self.one_in(8) else start + self.below(4)
        return data[:start] + self.pick([self.raw(16), self.pick(_ODD_BYTES)]) + data[end:]


def with_key(data):
    return data.replace(PLACEHOLDER.encode(), KEY.encode())
