"""What stands where a secret could: templates, masks, references, code and published samples.

A sender chooses the text, and `re` has no timeout: no repeat here may read a text in two ways.
"""

import re

from handoff_filters.rules.randomness import (
    has_generated_part,
    is_odd,
    looks_random,
    looks_scrambled,
)

# These are compiled on first use, through the cache of `re`.
_TEMPLATE = (
    r"\$[{(][\w{]|\{\{|<%|#\{\w|%\(\w+\)|^<[^>]*>?$|^\{[\w.\[\]'!:]*\}?$"
    r"|\{[a-zA-Z_.]*\}|^%(\w+%|[sdrvq]$)"
    r"|^\$([A-Z_][A-Z_0-9]*|[a-z_][A-Za-z_]*\d?|\d)($|[/:.@ $_-])|^\[[A-Za-z_ -]*\]?$|\.\.\.|…"
    r"|^YOUR_[A-Z_]+$"
)
_WHOLE_TEMPLATE = r"\$\{.*\}?|\$\(.*\)|\{\{.*|\$[A-Z_\d]+|<[\w -]+>|\{[\w.]+\}|%\w+%|.*….*"
# These two are for text in lower case: a search that ignores case is several times slower.
_FILLER = r"xxxxxx|\*\*\*|•••|000000000000"
_PLACEHOLDER = (
    r"your|example|placeholder|redacted|change.?(me|this|it)|replace|insert|dummy"
    r"|random[_ -](value|string)|[_ -]here$"
)
ABOUT_PASSWORDS = (
    r"(?i)\(?(my|the|a|new|old|some|db|user|test|fake|wrong|no|current|confirm|enter|plain)?[_ -]?"
    r"(pass(word|wd|phrase)?|pwd?|secret|token|key)s?\W?|none|null|nil|true|false|undefined|string"
    r"|required|optional|hidden|masked|unset|empty|default|text|value|test|foo|bar|baz|error|ignore"
    r"|function|object|number|boolean"
)
EXPRESSION = (
    r"[$@*&!(\[{]*[A-Za-z_][\w.:>?!-]*[(\[<]|[$@*&]*[A-Za-z_]\w*((\.|->|::)[A-Za-z_]\w*)+$"
    r"|[\w$.!]+[,;)}&|?](?>.*?[a-z]{3}).*[(){}=:]|\w+\|\w+[|\[]"
    r"|\(*_[a-z]+\$[a-z]"  # Minified code, or alternatives.
)
LOCATION = (
    r"//[a-z]+/|[a-z][a-z0-9+]*://"
    r"|(~|\.\.?|[A-Z]:)?[/\\]([a-z._-]+|Users)[/\\]|arn:"
    r"|\.\.?/[A-Za-z/_-]+$|/v\d+(/[a-z_-]+)+$"
    r"|sha\d+[-:]|--?[a-z-]+(=|$)"
    r"|.*\.(pem|key|json|txt|crt|pub|p12|gpg|asc|ya?ml|py|js|html?|png|jpg|gz|h)$"
)
_REFERENCE = (
    r"(?i:vault|env|file|ssm|(aws|gcp)?-?secrets?(manager)?|sm|kms|keyring|keychain|exec|ref\+\w+"
    r"|secret-?ref|awssm|(az|azure)?-?keyvault|gopass|doppler|sops|urn|workspace|npm|github)"
    r":[\w/$.^~*@]|projects/[\w-]+/|@?secrets?/[a-z]+([/_-]|\d?$)|ENC[\[(]"
    r"|@Microsoft\.KeyVault|/[a-z]+([_-][a-z]+)+$|[a-z_]{2,}(/[a-z_]{2,})+$|(\.+[a-z_]+)+$"
)
_VERSION = r"[\^~<>=v]{1,2}\d+\.[\dx*]|\d+\.\d+\.\d+(-[\w.]+)?$"
_VALIDATION = (
    r"[a-z_]+(:[\w,]+)?(\|[a-z_]+(:[^|]+)?)+$|(min|max|size|between):\d+(,\d+)?$"
    r"|(required|min|max|omitempty)[,=][a-z\d]"
)
_SELECTOR = r"[#.][a-z]+\d?([_-][a-z]+\d?)+$|//?(input|\*)\[|[a-z]*\[(name|type|id|data-[a-z-]+)="
_TIME = r"\d+\.[a-z_]{3,}(\.[a-z_]+)*$|\d{4}-\d\d-\d\d([T ]\d\d:|$)|\d+/\d*[smhd](/|$)"
# A pointer, a code, an object id, minified code, a regular expression, a field of a format string,
# a link, a type, or a standard's number.
_NOTATION = (
    r"&[a-z]+\d?\.([A-Z][a-z]+)+\{?$|0x[\dA-F]{2,4}$|\d(\.\d{1,6}){3,}$|"
    r"\(?[a-z]=[a-z]\.[A-Za-z][a-z]{3}|[a-z]\.[a-z]{3}[A-Za-z]*=[a-z]\.[a-z]{3}|"
    r"/?\^[\[(]|\d\.[a-z_]+(![rs])?$|\(?\[#\d+\]\(|(Big)?(Ui|I)nt\d+Array$|RFC\d+$"
)
DESCRIPTION = f"{_REFERENCE}|{_NOTATION}|{_VERSION}|{_VALIDATION}|{_SELECTOR}|{_TIME}"
# A credential that a standard prints as its example is known to all, and libraries quote it. Only
# the exact value is exempt. A vendor's or a library's own samples do not belong here.
_SAMPLES = {
    "RFC 5849 (OAuth 1.0)": """
        dpf43f3p2l4k3l03 hh5s93j4hdidpola hdhd0244k9j7ao03 hfdp7dh39dks9884 nnch734d00sl2jdk
        pfkkdhi9sl3r4s00 9djdj82h48djs9d2 kkk9d7dh3k39sjv7
    """,
    "OAuth Core 1.0": "0685bd9184jfhq22 ad180jjd733klru7",
    "RFC 6749 (OAuth 2.0)": """
        2YotnFZFEjr1zCsicMWpAA tGzv3JOkF0XG5Qx2TlKWIA SplxlOBeZQQYbYS6WxSbIA mF_9.B5f-4.1JqM
        czZCaGRSa3F0MzpnWDFmQmF0M2JW gX1fBat3bV h480djs93hd8 A3ddj3w
    """,
    "RFC 7009 (token revocation)": "45ghiukldjahdnhzdauz",
    "RFC 7617 (HTTP Basic)": "QWxhZGRpbjpvcGVuIHNlc2FtZQ",
    "OpenID Connect Core 1.0": "SlAV32hkKG 8xLOxBtZp8",
}
PUBLISHED = frozenset(" ".join(_SAMPLES.values()).split())
UUID = r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def stands_in(text: str) -> bool:
    """Whether `text` is a template, a mask or an instruction to fill in a value."""
    text = text[:128]  # These show early, and hostile text can put a long value at every word.
    if text.rstrip("=") in PUBLISHED:
        return True
    template = re.search(_TEMPLATE, text)
    if template and template[0] == text and text[0] == "$" and has_generated_part(text):
        template = None  # No variable has such a name.
    if template and looks_scrambled(text) and "..." not in text:
        is_mixed = text not in (text.lower(), text.upper()) and is_odd(text, 4, 0.3)
        return bool(re.fullmatch(_WHOLE_TEMPLATE, text)) and not is_mixed
    if template or len(set(text)) < 3:
        return True
    if re.search(_FILLER, text.lower()):
        return not (looks_random(text) and looks_random(re.sub("[xX]{3,}|0{3,}", "", text)))
    return bool(re.search(_PLACEHOLDER, text.lower())) and not looks_random(text)
