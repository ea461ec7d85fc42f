"""Whether text was generated, or is made of words and names."""

import re

# The letters that commonly follow each letter: 98% of the pairs in the words of Python's standard
# library, and half of the pairs in random text.
_FOLLOWERS = """
    a:abcdefgiklmnprstuvwxy b:abcdefijlorsuy c:abcdefhiklorstuy d:abcdefilorstuy
    e:abcdefghilmnopqrstuvwxy f:acdefilorstuy g:aeghilmnorsu h:aeiorstuy i:abcdefgklmnoprstvxz
    j:eou k:aeils l:acdefilopstuvy m:abeilmopsu n:acdefghiklmnoprstuvy o:abcdefgiklmnoprstuvwx
    p:adehiloprstuy q:u r:abcdefgiklmnoprstuvy s:acdefhiklmnopqstuwy t:acdefhilmnoprstuwy
    u:abcdefgilmnoprst v:aeio w:aehinors x:aceipt y:eilmnpst z:aei
"""
_RARE_PAIR = re.compile("|".join(f"{row[0]}(?=[^ {row[2:]}])" for row in _FOLLOWERS.split()))

_WORDS = re.compile(r"([^A-Za-z0-9]?)([A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+)")
_NOT_ALNUM = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())
_SYMBOL = r"[!-/:-@\[-`{-~\u00a1-\u00bf\u20ac\u2033]"


def is_odd(text: str, least: int, share: float) -> bool:
    """Whether so many things in `text`, and such a share of its letters and digits, are odd.

    Odd are a rare pair of letters, a long number, and a number or scrap glued to a word.
    """
    text = text[:96]
    size = len(text.encode("ascii", "ignore").translate(None, _NOT_ALNUM))
    missing = max(least, size * share)
    words = []
    for gap, word in _WORDS.findall(" " + text):
        if word.isdigit():
            missing -= (not gap) + (len(word) - 1) // 4
        else:
            missing -= not gap and len(word) < 3
            words.append(word)
    return missing <= 0 or missing <= len(_RARE_PAIR.findall(" ".join(words).lower()))


def has_generated_part(text: str) -> bool:
    """Whether a long stretch is no word, whatever prefix and separators stand around it."""
    for part in re.findall(r"[A-Za-z0-9]{20,}", text[:160]):
        digits = sum(map(str.isdigit, part))
        if is_odd(part, 6, 0.33) or (len(part) >= 24 and 6 <= digits <= len(part) - 4):
            return True
    return False


def looks_random(text: str) -> bool:
    """Whether `text` reads as generated, rather than as words and a number or two."""
    if len(text) < 8 or len(set(text)) < 5:
        return False
    hexadecimal = re.fullmatch(r"[0-9a-f-]{24,}|(?=.*[a-f])[0-9a-f]{16,}", text)
    return bool(hexadecimal) or is_odd(text, 3, 0.2) or has_generated_part(text)


def worth_learning(text: str) -> bool:
    """Whether a secret is so unlike ordinary text that it can be redacted anywhere."""
    return len(text) >= 10 and len(set(text)) >= 7 and is_odd(text, 3, 0.15)


def looks_scrambled(text: str) -> bool:
    """Whether `text` reads as a password generator's output with symbols, and not as code.

    Code has symbols too, but they stand between words, and it seldom changes case in a scrap.
    """
    text = text[:96]
    if len(text) < 8 or " " in text or len(set(text)) < min(len(text) * 0.45, 14):
        return False
    if not re.search(_SYMBOL, text) or re.search(r"\[\^?(?:a-z|A-Z|0-9)|\(\?[=:!]", text):
        return False  # Not a pattern either.
    size = len(re.findall("[A-Za-z0-9]", text))
    in_words = sum(
        len(word)
        for _, word in _WORDS.findall(text)
        if len(word) >= 3 and word.isalpha() and not _RARE_PAIR.search(word.lower())
    )
    kinds = sum(bool(re.search(kind, text)) for kind in ("[a-z]", "[A-Z]", "[0-9]"))
    return kinds >= 2 and in_words <= size * (0.5 if kinds == 3 else 0.35)
