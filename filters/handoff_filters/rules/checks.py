"""Policy: whether text in the place of a secret is one.

Patterns say where a value is. These checks tell a real value from a placeholder, a reference, an
identifier or an expression. Each returns a confidence, or None for "not a secret".

A sender chooses the text, and `re` has no timeout: no repeat here may read a text in two ways.
"""

import re
from binascii import a2b_base64
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import log2

from handoff_filters.rules.rule import HOLD_LIMIT, QUOTES, Check, Confidence, Value, compile_pattern

# The letters that commonly follow each letter: 98% of the pairs in the words of Python's standard
# library, and half of the pairs in random text.
_FOLLOWERS = """
    a:abcdefgiklmnprstuvwxy b:abcdefijlorsuy c:abcdefhiklorstuy d:abcdefilorstuy
    e:abcdefghilmnopqrstuvwxy f:acdefilorstuy g:aeghilmnorsu h:aeiorstuy i:abcdefgklmnoprstvxz
    j:eou k:aeils l:acdefilopstuvy m:abeilmopsu n:acdefghiklmnoprstuvy o:abcdefgiklmnoprstuvwx
    p:adehiloprstuy q:u r:abcdefgiklmnoprstuvy s:acdefhiklmnopqstuwy t:acdefhilmnoprstuwy
    u:abcdefgilmnoprst v:aeio w:aehinors x:aceipt y:eilmnpst z:aei
"""
_COMMON_PAIRS = frozenset(row[0] + letter for row in _FOLLOWERS.split() for letter in row[2:])

# These are compiled on first use, through the cache of `re`.
_WORDS = r"([^A-Za-z0-9]?)([A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+)"
_TEMPLATE = (
    r"\$[{(][\w{]|\{\{|<%|#\{\w|%\(\w+\)|^<[^>]*>?$|^\{[\w.\[\]'!:]*\}?$|\{[a-zA-Z_.]*\}|^%(\w+%|[sdrvq]$)"
    r"|^\$([A-Z_][A-Z_0-9]*|[a-z_][A-Za-z_]*\d?|\d)($|[/:.@ $_-])|^\[[A-Za-z_ -]*\]?$|\.\.\.|…"
)
_FILLER = r"(?i)x{6}|\*{3}|•{3}|0{12}"
_PLACEHOLDER = (
    r"(?i)your|example|placeholder|redacted|change.?(me|this|it)|replace|insert|dummy|[_ -]here$"
)
_ABOUT_PASSWORDS = (
    r"(?i)\(?(my|the|a|new|old|some|db|user|test|fake|wrong|no|current|confirm|enter|plain)?[_ -]?"
    r"(pass(word|wd|phrase)?|pwd?|secret|token|key)s?\W?|none|null|nil|true|false|undefined|string"
    r"|required|optional|hidden|masked|unset|empty|default|text|value|test|foo|bar|baz|error|ignore"
    r"|function|object|number|boolean"
)
_EXPRESSION = (
    r"[$@*&!(\[{]*[A-Za-z_][\w.:>?!-]*[(\[<]|[$@*&]*[A-Za-z_]\w*((\.|->|::)[A-Za-z_]\w*)+$"
    r"|[\w$.!]+[,;)}&|?](?>.*?[a-z]{3}).*[(){}=:]|\w+\|\w+[|\[]"  # Minified code, or alternatives.
)
_LOCATION = (
    r"[a-z][a-z0-9+]*://|(~|\.\.?|[A-Z]:)?[/\\]([a-z._-]+|Users)[/\\]|arn:|sha\d+[-:]|--?[a-z-]+(=|$)"
    r"|.*\.(pem|key|json|txt|crt|pub|p12|gpg|asc|ya?ml|py|js|html?|png|jpg|gz|h)$"
)
_UUID = r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# A key or token by one of these names is an identifier, or is public.
_HARMLESS_NAME = (
    r"(?i)(\b|_|(?-i:(?<=[a-z\d])(?=[A-Z])))"
    r"(pub(lic|lishable)?|cache|primary|foreign|partition|sort|row|object|s3|idempotency|host"
    r"|site|page|next|continuation|cursor|sync|websocket|gpg|dedup|routing|lookup|unique|commit)"
    r"[_. -]?(key|token)|key[_ -]?(id|ring|word|board|serv|path|file|name|code|frame|hash|finger)"
    r"|tokeniz|token[_-]?(id|address)|author(?!i[sz])|(mon|tur|hoc|don|hot)key|data-key|recv-key"
    r"|[_-](cls|class|type|name|url|uri|path|file|header|field|method)$"
)
_STRONG_NAME = (
    r"(?i)secret|token|cred|auth|bearer|(api|access|private|master|app|license).?key|API"
    r"|jeton|secrète|トークン|シークレット"
)


def _oddity(text: str) -> tuple[int, int]:
    """How many things in `text` are unlike words, and how many letters and digits it has.

    Odd are a rare pair of letters, a long number, and a number or scrap glued to a word.
    """
    odd = size = 0
    for gap, word in re.findall(_WORDS, " " + text[:96]):
        length = len(word)
        size += length
        if word.isdigit():
            odd += (not gap) + (length - 1) // 4
            continue
        odd += not gap and length < 3
        word = word.lower()
        for at in range(length - 1):
            odd += word[at : at + 2] not in _COMMON_PAIRS
    return odd, size


def _is_odd(text: str, least: int, share: float) -> bool:
    odd, size = _oddity(text)
    return odd >= max(least, size * share)


def _has_generated_part(text: str) -> bool:
    """Whether a long stretch is no word, whatever prefix and separators stand around it."""
    for part in re.findall(r"[A-Za-z0-9]{20,}", text[:160]):
        digits = sum(map(str.isdigit, part))
        if _is_odd(part, 6, 0.33) or (len(part) >= 24 and 6 <= digits <= len(part) - 4):
            return True
    return False


def looks_random(text: str) -> bool:
    """Whether `text` reads as generated, rather than as words and a number or two."""
    if len(text) < 8 or len(set(text)) < 5:
        return False
    hexadecimal = re.fullmatch(r"[0-9a-f-]{24,}|(?=.*[a-f])[0-9a-f]{16,}", text)
    return bool(hexadecimal) or _is_odd(text, 3, 0.2) or _has_generated_part(text)


def worth_learning(text: str) -> bool:
    """Whether a secret is so unlike ordinary text that it can be redacted anywhere."""
    return len(text) >= 10 and len(set(text)) >= 7 and _is_odd(text, 3, 0.15)


def _stands_in(text: str) -> bool:
    """Whether `text` is a template, a mask or an instruction to fill in a value."""
    text = text[:128]  # These show early, and hostile text can put a long value at every word.
    template = re.search(_TEMPLATE, text)
    if template and template[0] == text and text[0] == "$" and _has_generated_part(text):
        template = None  # No variable has such a name.
    if template or len(set(text)) < 3:
        return True
    if looks_random(text):
        return bool(re.search(_FILLER, text)) and not looks_random(
            re.sub("[xX]{3,}|0{3,}", "", text)
        )
    return bool(re.search(_FILLER, text) or re.search(_PLACEHOLDER, text))


def _quoted(value: Value) -> bool:
    return value.before[-1:] in QUOTES


def _is_code(value: Value) -> bool:
    """Whether the value is an expression, a path or an option."""
    entity = value.after == ";" and re.search(r"&[a-z]{2,6}$", value.text)
    if entity or re.match(_LOCATION, value.text):
        return True
    if _quoted(value) or re.search(r"--[\w-]+ $", value.before[-40:]):
        return False
    code = re.match(_EXPRESSION, value.text + value.after * (value.after in "(["))
    if code is None or "::" in code[0]:
        return code is not None
    return not (_is_odd(value.text, 3, 0.33) or _has_generated_part(code[0]))


def _name(value: Value) -> str:
    """The word that holds the anchor, and the few before it."""
    head, rest = value.before[: value.anchor_at][-32:], value.before[value.anchor_at :]
    return (
        re.split(r"[^\w .'-]", head)[-1]
        + re.split(r"[^\w.-](?!API|api|id\b|ID\b|finger|secrète)", rest)[0]
    )


def _assigned(value: Value) -> bool:
    """Whether the value follows an operator or a flag on its line, rather than stands in prose."""
    return bool(re.search(r"([:=>：|│?]([^\w\n]|&quot;)*|--[\w-]+ \W?)\Z", value.before[-40:]))


def _symbol(value: Value) -> bool:
    """Whether this is a program's own name, standing beside the anchor: `user_pwd *pwd_list`."""
    declared = not (_quoted(value) or _assigned(value) or _has_generated_part(value.text))
    return declared and bool(
        re.match(
            r"[*&]+([a-z_]{3}|[)#])|\(\w+$|\[.*\]\(|[A-Z]+(_[A-Z\d]+){2}|\w+_[a-z]{3,}(_|\b)",
            value.text,
        )
    )


def anything(value: Value) -> Confidence | None:
    return "high"


def token(value: Value) -> Confidence | None:
    """After a vendor's prefix: anything but a mask or plain words."""
    text = value.text
    if len(set(text)) < 5 or _stands_in(text):
        return None
    wordy = re.fullmatch(
        r"([a-z]+\d*[_-]+)+[a-z]*\d*|([A-Z]+[_-])+[A-Z]*|[a-z]*([A-Z][a-z]{2,})+", text
    )
    return None if wordy and not looks_random(text) else "high"


def random(value: Value) -> Confidence | None:
    """After a prefix that ordinary text has too."""
    generated = looks_random(value.text) or re.search(_UUID, value.text)
    return "high" if generated and not _stands_in(value.text) else None


def mixed(value: Value) -> Confidence | None:
    """With little or nothing to go by: random, and in both cases, unlike a hash."""
    text = value.text
    both_cases = text != text.lower() and text != text.upper()
    return random(value) if both_cases and _is_odd(text, 4, 0.3) else None


def named(value: Value) -> Confidence | None:
    """After a name such as `api_key`, which ordinary programs give to many things."""
    text, name = value.text, _name(value)
    if len(text) < 6 or not text.isascii() or " " in text:
        return None
    first_word = _quoted(value) and value.after == " "
    if len(text) < 16 and (first_word or not _assigned(value)):
        return None
    if _stands_in(text) or _is_code(value):
        return None
    if re.search(_HARMLESS_NAME, name) or re.search(r"\burn:[\w:-]*$", value.before):
        return None
    if re.fullmatch(r"[a-z]*([A-Z]{1,2}[a-z]{2,}\d{0,3}){3,}", text) and not _is_odd(text, 3, 0.3):
        return None  # A name in camel case.
    if not _quoted(value) and re.fullmatch(r"[a-z]{3}\w{,16}(Key|Token|Secret)[A-Za-z]*", text):
        return None
    strong = re.search(_STRONG_NAME, name)
    argument = len(text) >= 32 and re.search(r"""["'], ?["']$""", value.before)
    if strong and (_assigned(value) or argument):
        if looks_random(text) and (
            len(text) >= 16 or not re.fullmatch(r"[\d.:-]+|0x\w+|\w+_\w+", text)
        ):
            return "high" if len(text) >= 16 else "low"
        if re.search(r"(?i)secret(.?key)?\W*$", name):
            about = re.fullmatch(r"(?i)[a-z_-]*(secret|token)[a-z_-]*", text)
            return None if about else password(value) and "low"
        return (
            "low"
            if len(text) >= 16 and re.fullmatch(r"[A-Za-z]+\d\d+[A-Za-z\d]{3,}", text)
            else None
        )
    if (
        len(text) < 16
        or not looks_random(text)
        or re.fullmatch(r"[\d.:-]+|0x[\dA-Fa-f]{,32}", text)
    ):
        return None
    if re.fullmatch(_UUID, text) and not strong and not re.search(r"(?i)[a-z0-9][_ -]?key", name):
        return None
    if not strong and not _assigned(value) and re.fullmatch(r"[0-9A-F]{16}|[0-9A-F]{40}", text):
        return None  # How OpenPGP keys are referred to.
    if _symbol(value) or re.search(r"[^\w+/=.~:|-]", text):
        return None
    if _is_odd(text, 4, 0.25) or _has_generated_part(text) or re.fullmatch(r"[0-9a-f-]{32,}", text):
        return "high" if strong else "low"
    return None


def password(value: Value) -> Confidence | None:
    """After the word "password". People choose these, so plain words count in a literal."""
    text = value.text
    if len(text) < 4 or _stands_in(text) or _is_code(value) or re.fullmatch(_ABOUT_PASSWORDS, text):
        return None
    if " " in text:
        phrase = re.search(r"(?i)phrase\W*$|(password|passwd) ?= ?.$", value.before)
        plain = text.islower() and re.fullmatch(r"\w+( \w+)+", text) and "pass" not in text
        return "low" if phrase and plain else None
    if _symbol(value) or (re.search(r"<\w+>$", value.before) and value.after != "<"):
        return None
    if re.match(r"[,;:)\]}+]", text) and not looks_random(text):
        return None  # The quote closed a string: "password: "+name
    if re.search(r"\n\s*\Z", value.before):
        announced = re.search(r"\bis:\s*\Z", value.before) and re.search(r"\d", text)
        # A word on the line after the name is usually just the next line of code.
        return "low" if announced or (len(text) >= 12 and looks_random(text)) else None
    weak_name = re.search(r"(?<![A-Z_])(pass|Pass|pw|mdp|psk)\W*$", value.before) and not (
        re.fullmatch(r"\S{6,}\d{3}\S*", text)  # Words and a number, as people choose them.
    )
    identifier = re.fullmatch(r"[^\W\d]++([./-]++[^\W\d]++)*+\W?|_\w+", text)
    if looks_random(text) and not (identifier and re.search(r"[_./-]", text)):
        return "high" if _assigned(value) or not identifier or len(text) >= 12 else None
    if re.search(r"(?i)(password|passwd|pwd)[_.-]?[a-z]{2,}\W*$", value.before):
        return None  # About a password: `password_hint`.
    if re.search(r"""["'],\s*["'][\w -]+["'],\s*["']$""", value.before):
        return None  # The next item of a list.
    if re.search(r"(?i)pass(word|wd)|pwd", text) and (identifier or not _quoted(value)):
        return None if re.fullmatch(r"[\w.-]*[^\d]\d?", text) else "low"
    spoken = re.search(r"(?i)(\b(is|was|est|to)|は)\W*$", value.before)
    if not identifier and re.search(r"[A-Za-z]", text) and re.search(r"\d|\w[!@#$%^&*+]", text):
        plausible = _assigned(value) or _quoted(value) or spoken or len(text) >= 8
        variable = not _quoted(value) and re.fullmatch(r"[a-z_]{,5}\d|(?>\w+?_)\w*|[\w-]+-\d", text)
        return "low" if plausible and len(text) >= 6 and not variable and not weak_name else None
    if weak_name or len(text) < 6 or not text.isascii():
        return None
    if text.isdigit():
        return "low" if _assigned(value) or spoken else None
    setting = re.search(
        r"([A-Z_]{4}|;\s?Password|;\s?Pwd|--[a-z-]+|[?&]\w+)=$|<\w+>$", value.before
    )
    literal = _quoted(value) and (_assigned(value) or spoken or value.before[-1] == '"')
    return "low" if (literal or setting) and value.after not in ("(", "[") else None


def in_place(value: Value) -> Confidence | None:
    """Where the syntax allows nothing but a password, as in a URL."""
    text = value.text
    if (
        _stands_in(text)
        or re.fullmatch(_ABOUT_PASSWORDS, text)
        or re.match(r"--?[a-z]|\d+:\d+$", text)
    ):
        return None
    return "high" if len(text) >= 8 and not (text.isalpha() and text.islower()) else "low"


def url_password(value: Value) -> Confidence | None:
    """As `in_place`. Without its `@`, the value may be a port, or a password that was cut off."""
    if value.after != "@" and (value.text[0].isdigit() or not looks_random(value.text)):
        return None
    return None if re.match(r"\d+[/?#,]", value.text) else in_place(value)


def _from_base64(text: str) -> bytes:
    with suppress(ValueError):
        return a2b_base64(text.replace("-", "+").replace("_", "/")[: len(text) // 4 * 4])
    return b""


def basic(value: Value) -> Confidence | None:
    """The base64 of `user:password`."""
    return "high" if re.match(rb"[!-~]*:[ -~]{3}", _from_base64(value.text)) else mixed(value)


def jwt(value: Value) -> Confidence | None:
    """Dotted parts, or a header that was cut short. Other JSON in base64 is no secret."""
    if "." in value.text:
        return "high"
    whole = len(value.text) < HOLD_LIMIT and value.after
    return "high" if not whole and b'"alg"' in _from_base64("eyJ" + value.text) else None


CHECKS: dict[str, Check] = {
    check.__name__.replace("_", "-"): check
    for check in (
        anything,
        token,
        random,
        mixed,
        named,
        password,
        in_place,
        url_password,
        basic,
        jwt,
    )
}


def entropy(text: str) -> float:
    """Shannon entropy, in bits per character."""
    return -sum(n / len(text) * log2(n / len(text)) for n in Counter(text).values())


@dataclass(frozen=True)
class Allowlist:
    """An operator's exceptions. Only `values` may include a key's public prefix."""

    description: str = ""
    rules: Sequence[str] = ()
    values: Sequence[str] = ()
    contains: Sequence[str] = ()
    patterns: Sequence[str] = ()

    def covers(self, rule: str) -> bool:
        return not self.rules or rule in self.rules

    def allows(self, value: Value) -> bool:
        text = value.text
        return (
            any(it.endswith(text) and (value.before + text).endswith(it) for it in self.values)
            or any(word.lower() in text.lower() for word in self.contains)
            or any(compile_pattern(it).search(text, timeout=0.5) for it in self.patterns)
        )


def guarded_check(check: Check, min_entropy: float, allowlists: Sequence[Allowlist]) -> Check:
    """`check`, with a rule's entropy threshold and the allowlists that cover it."""
    if not min_entropy and not allowlists:
        return check

    def guarded(value: Value) -> Confidence | None:
        if min_entropy and entropy(value.text) <= min_entropy:
            return None
        return None if any(it.allows(value) for it in allowlists) else check(value)

    return guarded
