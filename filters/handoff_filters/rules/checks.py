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

from handoff_filters.rules import names, words
from handoff_filters.rules.lookalikes import (
    ABOUT_PASSWORDS,
    DESCRIPTION,
    EXPRESSION,
    LOCATION,
    PUBLISHED,
    UUID,
    stands_in,
)
from handoff_filters.rules.matching import TIMEOUT, compile_pattern
from handoff_filters.rules.randomness import (
    has_generated_part,
    is_odd,
    looks_random,
    looks_scrambled,
)
from handoff_filters.rules.rule import HOLD_LIMIT, QUOTES, Check, Confidence, Value


def _quoted(value: Value) -> bool:
    return value.before[-1:] in QUOTES


def _is_code(value: Value) -> bool:
    """Whether the value is an expression, a path or an option."""
    entity = value.after == ";" and re.search(r"&[a-z]{2,6}$", value.text)
    if entity or re.match(LOCATION, value.text) or re.match(DESCRIPTION, value.text):
        return True
    if _quoted(value) or re.search(r"--[\w-]+ $", value.before[-40:]):
        return False
    if re.match(r"[a-z_]{2,}\d?(\.[A-Za-z_]+\d?)+\(|\((\w+\.)+[A-Z_]{4}", value.text + value.after):
        return True  # A module's function or constant, however odd its name.
    code = re.match(EXPRESSION, value.text + value.after * (value.after in "(["))
    if code is None or "::" in code[0]:
        return code is not None
    return not (is_odd(value.text, 3, 0.33) or has_generated_part(code[0]))


def _name(value: Value) -> str:
    """The word that holds the anchor, and the few before it."""
    head, rest = value.before[: value.anchor_at][-32:], value.before[value.anchor_at :]
    return (
        re.split(r"[^\w .'-]", head)[-1]
        + re.split(rf"(?i)[^\w.-](?!(?:d[e'] ?)?api|id\b|finger|{words.pattern('strong')})", rest)[
            0
        ]
    )


def _last_word(text: str) -> str:
    """The last name in the text. To search all of the text for an ending would be slow."""
    backwards = re.match(r"\W*+([\w.-]*+)", text[::-1])
    return backwards[1][::-1] if backwards else ""


def _assigned(value: Value) -> bool:
    """Whether the value follows an operator or a flag on its line, rather than stands in prose."""
    return bool(re.search(r"([:=>：|│?→⇒➜➔⟶]([^\w\n]|&quot;)*|--[\w-]+ \W?)\Z", value.before[-40:]))


def _symbol(value: Value) -> bool:
    """Whether this is a program's own name, standing beside the anchor: `user_pwd *pwd_list`."""
    declared = not (_quoted(value) or _assigned(value) or has_generated_part(value.text))
    return declared and bool(
        re.match(
            r"[*&]+([a-z_]{3}|[)#])|\(\w+$|\[.*\]\(|[A-Z]+(_[A-Z\d]+){2}|\w+_[a-z]{3,}(_|\b)",
            value.text,
        )
    )


def _is_other_argument(value: Value) -> bool:
    """Whether a call takes no secret in this place: `auth.signIn`, `get_password`."""
    if re.search(r"((get|delete)_password|keyring\.\w+)\(\W*$", value.before[-48:]):
        return True
    method = re.fullmatch(r"[\w.]*\.(\w+)\(\W*", value.before[value.anchor_at :])
    takes_one = r"(?i)^(set|fill|type|send|press|equals|update|put|add)"
    return bool(method and not (words.names_secret(method[1]) or re.match(takes_one, method[1])))


def _is_public_id(text: str, name: str) -> bool:
    """A chain's address, a build's cache key, an account's number, the commit after "Fix auth"."""
    if re.fullmatch(r"T[1-9A-HJ-NP-Za-km-z]{33}|(bc|cosmos|addr)1[02-9ac-hj-np-z]{38,}", text):
        return True
    if re.search(r"(^|-)(Linux|macOS|Windows|ubuntu)-[\w.-]*[0-9a-f]{32}$", text[:160]):
        return True
    if text.isdigit() and re.search(r"(?i)auth\d?$", name):
        return True
    is_subject = re.search(r"(?i)[a-z] (auth[a-z]*|credentials)$", name)
    return bool(re.fullmatch(r"0x[\dA-Fa-f]{40}" + ("|[0-9a-f]{40}" if is_subject else ""), text))


def _is_in_identifier(value: Value) -> bool:
    """Whether the name is a part of a URN or an ARN, so that the value is the next part."""
    return bool(re.search(r"\b[ua]rn:[\w:.-]*$", value.before))


def _is_resource(text: str) -> bool:
    """Whether this is the name under which a secret is kept, such as `pg-auth-v2`."""
    kinds = r"(^|[-/])(auth|secrets?|cred(s|entials)?|tls|certs?|tokens?|keys?|config|v\d+)(-|$)"
    return bool(re.fullmatch(r"[a-z]+\d?([-/][a-z]+\d{,2})+", text) and re.search(kinds, text))


def _is_memorable(text: str) -> bool:
    """Whether a person might choose this as a password, and would not as a name in a program."""
    if re.fullmatch(
        r"(?i)[a-z_-]*(sha|md|utf|base|b|u?int|float|aes|[hre]s|x|pbkdf|char)[_-]?\d+\w*", text
    ):
        return False
    has_number = re.fullmatch(r"[^\W\d]{3,}+(?>([_.-][^\W\d]++)*)[_.-]?\d{2,}+[^\W\d_]*", text)
    has_symbol = re.search(r"\w[!@#$%^&*+?]", text) and re.search(r"\d", text)
    return len(text) >= 7 and bool(has_number or (has_symbol and re.search(r"[^\W\d]{2}", text)))


def _is_passphrase(text: str) -> bool:
    """Unrelated words with hyphens, as password managers make them."""
    parts = text.lower().split("-")
    is_long = len(parts) >= 3 and min(map(len, parts)) >= 3 and len(text) >= 16
    about = (
        r"pass|secret|cred|auth|key|token|login|user|input|field|form|reset|admin|config|required"
        r"|\b(the|and|not|for|with|auto|time|use|new|only|case|must|too)\b|ed$"
    )
    return is_long and all(map(str.isalpha, parts)) and not re.search(about, text.lower())


def anything(value: Value) -> Confidence | None:
    return "high"


def token(value: Value) -> Confidence | None:
    """After a vendor's prefix: anything but a mask or plain words."""
    text = value.text
    if len(set(text)) < 5 or stands_in(text):
        return None
    wordy = re.fullmatch(
        r"([a-z]+\d*[_-]+)+[a-z]*\d*|([A-Z]+[_-])+[A-Z]*|[a-z]*([A-Z][a-z]{2,})+", text
    )
    return None if wordy and not looks_random(text) else "high"


def random(value: Value) -> Confidence | None:
    """After a prefix that ordinary text has too."""
    generated = looks_random(value.text) or re.search(UUID, value.text)
    return "high" if generated and not stands_in(value.text) else None


def mixed(value: Value) -> Confidence | None:
    """With little or nothing to go by: random, and in both cases, unlike a hash."""
    text = value.text
    both_cases = text != text.lower() and text != text.upper()
    return random(value) if both_cases and is_odd(text, 4, 0.3) else None


def named(value: Value) -> Confidence | None:
    """After a name such as `api_key`, which ordinary programs give to many things."""
    text, name = value.text, _name(value)
    if len(text) < 6 or " " in text or not (text.isascii() or is_odd(text, 5, 0.4)):
        return None
    if re.search(r"""["']\s+\| ["']$""", value.before[-16:]):
        return None  # The next member of a union type.
    if _is_other_argument(value):
        return None
    first_word = _quoted(value) and value.after == " "
    if len(text) < 16 and (first_word or not _assigned(value)):
        return None
    if stands_in(text) or _is_code(value):
        return None
    if names.is_harmless(name) or _is_in_identifier(value):
        return None
    if _is_public_id(text, name) or (len(text) < 20 and re.search(r"\{ ?\W$", value.before[-3:])):
        return None  # After a brace, a short string is a field's name.
    if re.fullmatch(r"[a-z]*([A-Z]{1,2}[a-z]{2,}\d{0,3}){3,}", text) and not is_odd(text, 3, 0.3):
        return None  # A name in camel case.
    if not _quoted(value) and re.fullmatch(
        r"[A-Za-z][a-z]\w{,17}(Key|Token|Secret)[A-Za-z]*", text
    ):
        return None
    is_type = re.fullmatch(r"[A-Z][A-Za-z\d]{,20}(Token|P[a-z]{5,6}Key)[A-Za-z\d]{,20}", text)
    if is_type and not re.search(r"[:=]\s*\W?$", value.before[-8:]):
        return None  # One of a list or union of classes.
    strong = names.is_strong(name)
    certain: Confidence = "low" if names.is_ambiguous(name) else "high"
    argument = len(text) >= 32 and re.search(r"""["'], ?["']$""", value.before)
    if strong and (_assigned(value) or argument):
        if looks_random(text) and (
            len(text) >= 16 or not re.fullmatch(r"[\d.:-]+|0x\w+|\w+_\w+", text)
        ):
            return certain if len(text) >= 16 else "low"
        if re.search(r"(?i)secret(.?key)?\W*$", name):
            about = re.fullmatch(r"(?i)[a-z_-]*(secret|token)[a-z_-]*", text) or _is_resource(text)
            is_variable = not _quoted(value) and re.fullmatch(r"\w+(key|Key)", text)
            return None if about or is_variable else password(value) and "low"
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
    is_api_key = re.search(r"(?i)[a-z0-9][_ -]?key", name) or value.before.endswith(
        ("?key=", "&key=")
    )
    if re.fullmatch(UUID, text) and not strong and not is_api_key:
        return None
    is_signing = not _assigned(value) or re.search(r"(?i)sign(ing)?.?key|default.key", name)
    if not strong and is_signing and re.fullmatch(r"[0-9A-F]{16}|[0-9A-F]{40}", text):
        return None  # How OpenPGP keys are referred to.
    if _symbol(value) or re.search(r"[^\w+/=.~:|%-]", text):
        return None
    if is_odd(text, 4, 0.25) or has_generated_part(text) or re.fullmatch(r"[0-9a-f-]{32,}", text):
        return certain if strong else "low"
    return None


def password(value: Value) -> Confidence | None:
    """After the word "password". People choose these, so plain words count in a literal."""
    text = value.text
    if len(text) < 4 or stands_in(text) or re.fullmatch(ABOUT_PASSWORDS, text):
        return None
    if not text.isascii() and re.fullmatch(r"\D+", text) and not re.search("[a-z][A-Z]", text):
        return None  # Words of a language whose letters would pass for random.
    if _is_other_argument(value) or re.match(r"[\w-]+\]\(http", text):
        return None
    if names.is_about_password(value.before) or _is_in_identifier(value):
        return None
    if re.search(r"- PASS: \n|\bPASS: \n[Tt]est[A-Z_]", f"{value.before[-8:]}\n{text[:5]}"):
        return None  # A test runner's verdict.
    if text.isalpha() and re.search(r"""\? ?["']\w+["'] ?: ?["']$""", value.before[-48:]):
        return None  # The other branch of a conditional.
    if text.isalpha() and _name(value).endswith(text.upper()) and text.islower():
        return None  # A member of an enumeration, which spells its own name.
    if re.fullmatch(words.pattern("vague"), _name(value).rpartition(" ")[2].lower()):
        return "low" if named(value) or (_is_memorable(text) and not _is_code(value)) else None
    if (_quoted(value) or "%" in text) and _assigned(value) and generated(value):
        return "high"
    if _is_code(value) or re.fullmatch(r"[&*]+[a-z_]+(\.[A-Za-z]+|[A-Z][a-z]+)*\d?", text):
        return None
    if re.search(
        r"""(([,{[]|["']\s+\|)\s*[bru]?["'\u2033\u2034]|[,|│]\s*)\Z""", value.before[-40:]
    ):
        # Here stands the next name or item, or a template's filter, as often as a value.
        is_set = re.search(r"(?i)(set|put|define|env|fill)\w*[.\w]*\(\W*[\w. -]*\W*$", value.before)
        if not (is_set and _quoted(value)):
            return None if _is_passphrase(text) else chosen(value)
    if " " in text:
        phrase = re.search(r"(?i)phrase\W*$|(password|passwd) ?= ?.$", value.before)
        plain = text.islower() and re.fullmatch(r"\w+( \w+)+", text) and "pass" not in text
        *listed, last = text.split(" ")
        numbered = last.isdigit() and _is_passphrase("-".join(listed))
        return "low" if plain and (phrase or numbered) else None
    if _symbol(value) or (re.search(r"<\w+>$", value.before) and value.after != "<"):
        return None
    if re.match(r"[,;:)\]}+]", text) and not looks_random(text):
        return None  # The quote closed a string: "password: "+name
    if re.search(r"\n\s*\Z", value.before):
        announced = re.search(r"\bis:\s*\Z", value.before) and re.search(r"\d", text)
        # A word on the line after the name is usually just the next line of code.
        return "low" if announced or (len(text) >= 12 and looks_random(text)) else None
    name_end = _last_word(value.before)
    weak_name = re.search(r"(?<![A-Z_])(pass|Pass|pw|mdp|psk)$", name_end) and not (
        re.fullmatch(r"\S{6,}\d{3}\S*", text)  # Words and a number, as people choose them.
    )
    identifier = re.fullmatch(r"[^\W\d]++(?>([./-]++[^\W\d]++)*)\W?|_\w+", text)
    if looks_random(text) and not (identifier and re.search(r"[_./-]", text)):
        if re.fullmatch(r"[a-z]*([A-Z][a-z]{3,})+", text):  # Words, if rare ones.
            return "low" if _assigned(value) or len(text) >= 16 else None
        return "high" if _assigned(value) or not identifier or len(text) >= 12 else None
    if re.search(r"(?i)(password|passwd|pwd)[_.-]?[a-z]{2,}$", name_end):
        return None  # About a password: `password_hint`.
    if re.search(r"pass(word|wd)|pwd", text.lower()) and (identifier or not _quoted(value)):
        return None if re.fullmatch(r"[\w./-]*[^\d]\d?", text) else "low"
    verb = rf"(?i)(\b{words.pattern('is')}|{words.pattern('glued_is')})\W*$"
    spoken = re.search(verb, value.before[-32:])
    if (spoken or _assigned(value)) and not weak_name:
        # In code, `name_2024` may be a variable. After `NAME=` it is not.
        is_setting = re.search(r"[A-Z]=$|: $", value.before[-3:]) or "_" not in text
        if _is_passphrase(text) or (is_setting and _is_memorable(text)):
            return "low"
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


def generated(value: Value) -> Confidence | None:
    """A generator's password with symbols in it, though it may start like a template or code."""
    text = value.text
    if names.is_about_password(value.before) or re.match(DESCRIPTION, text):
        return None
    if re.match(r"(?:[A-Za-z]|[bf]r|r[bf])['\"]", text) and value.after in ("'", '"'):
        return None  # A string with a prefix, whose inside is judged by itself.
    call = re.match(r"[A-Za-z_.]{5,}(?=[(\[])", text)
    if call and not is_odd(call[0], 2, 0.2):
        return None
    has_symbol = re.search(r"[^\w./-]", text[:-1])
    return "high" if has_symbol and looks_scrambled(text) and not stands_in(text) else None


def chosen(value: Value) -> Confidence | None:
    """Where a password may stand, but so may a name: generated, or as people choose them."""
    text = value.text
    if " " in text or stands_in(text):
        return None
    if generated(value):
        return "high"
    is_dotted = re.fullmatch(r"[A-Za-z_]+\d?(\.[A-Za-z_]+\d?)+", text) and not is_odd(text, 4, 0.3)
    is_constant = re.fullmatch(r"[A-Za-z_]{3,}\.[A-Z][A-Z\d_]+|[A-Z]{2,3}([_-][A-Z]+)+", text)
    if is_dotted or is_constant or _is_code(value) or re.fullmatch(r"[\d.:-]+", text):
        return None
    if re.fullmatch(r"[a-z]++\d*+(?>([_.-][a-z]*+\d*+)+)|[a-z]{,19}", text):
        return "low" if _is_passphrase(text) or _is_memorable(text) else None
    if re.match(r"(?:pwd|password)[A-Z][a-z]", text):
        return None  # A sibling of the name.
    if looks_random(text) and (has_generated_part(text) or is_odd(text, 3, 0.25)):
        return "high" if len(text) >= 12 else "low"
    return "low" if _is_memorable(text) and not re.search(r"(?i)pass(word|wd)_", text) else None


def under_name(name: str) -> Check:
    """The check for a value that stands apart from its name, as a cell does from its heading."""
    return _UnderName(re.sub(r"[ /]+", "_", name.strip()))


@dataclass(frozen=True)
class _UnderName:
    """Equal for equal names, so that scopes share their `Answers`."""

    name: str

    def __call__(self, value: Value) -> Confidence | None:
        before = f"{self.name}: {value.before[-1] if _quoted(value) else ''}"
        value = Value(value.text, before, value.after, 0)
        if words.names_password(self.name):
            return None if names.is_about_password(before) else chosen(value)
        return named(value) if chosen(value) else None


def groups(value: Value) -> Confidence | None:
    """A password with spaces: four groups of four letters, or groups that are each generated."""
    text = value.text.replace(" ", "")
    is_words = text.isalpha() and not is_odd(value.text, 3, 0.15)
    return None if is_words or stands_in(text) or not looks_random(text) else "low"


def seed_phrase(value: Value) -> Confidence | None:
    """A dozen words or more that hardly repeat."""
    listed = re.findall("[a-z]+", value.text)
    is_prose = re.search(r"\b(the|and|your|with|for|are|from|not)\b", value.text)
    return "high" if len(listed) >= 12 and len(set(listed)) >= 9 and not is_prose else None


def user_password(value: Value) -> Confidence | None:
    """After `-u name:`, where `docker` and its like take a group."""
    is_name = re.fullmatch(r"[a-z_][a-z_-]*\d?", value.text)
    is_web = re.search(r"\b(curl|wget|https?)\b", value.before)
    takes_no_password = re.search(
        r"\b(docker|podman|nerdctl|sort|diff|rsync|git|journalctl)\b[^\n|;&]*$", value.before
    )
    if takes_no_password and not is_web and value.text.islower() and not looks_random(value.text):
        return None
    return None if is_name and not is_web else in_place(value)


def in_place(value: Value) -> Confidence | None:
    """Where the syntax allows nothing but a password, as in a URL."""
    text = value.text
    if (
        stands_in(text)
        or re.fullmatch(ABOUT_PASSWORDS, text)
        or (re.match(r"--?[a-z]|\d+:\d+$", text) and not looks_scrambled(text))
    ):
        return None
    return "high" if len(text) >= 8 and not (text.isalpha() and text.islower()) else "low"


def url_password(value: Value) -> Confidence | None:
    """As `in_place`. Without its `@`, the value may be a port, or a password that was cut off."""
    if value.after != "@" and (value.text[0].isdigit() or not looks_random(value.text)):
        return None
    return None if re.match(r"\d+[/?#,]", value.text) else in_place(value)


def from_base64(text: str) -> bytes:
    with suppress(ValueError):
        return a2b_base64(text.replace("-", "+").replace("_", "/")[: len(text) // 4 * 4])
    return b""


def basic(value: Value) -> Confidence | None:
    """The base64 of `user:password`."""
    if value.text.rstrip("=") in PUBLISHED:
        return None
    return "high" if re.match(rb"[!-~]*:[ -~]{3}", from_base64(value.text)) else mixed(value)


def jwt(value: Value) -> Confidence | None:
    """Dotted parts, or a header that was cut short. Other JSON in base64 is no secret."""
    if "." in value.text:
        return "high"
    whole = len(value.text) < HOLD_LIMIT and value.after
    return "high" if not whole and b'"alg"' in from_base64("eyJ" + value.text) else None


CHECKS: dict[str, Check] = {
    check.__name__.replace("_", "-"): check
    for check in (
        anything,
        token,
        random,
        mixed,
        named,
        password,
        generated,
        chosen,
        groups,
        seed_phrase,
        user_password,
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
            or any(compile_pattern(it).search(text, timeout=TIMEOUT) for it in self.patterns)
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
