"""What a name says about its value: whether `nextPageToken` or `client_secret` is a credential."""

import re

from handoff_filters.rules import words

# A key or token of one of these kinds is an identifier, or is public.
_PUBLIC = "pub(lic|lishable)?|host|site|gpg|websocket|commit"
_PAGING = (
    "pag(e|ing|ination)|next|prev(ious)?|forward|backward|continu(e|ation)|cursor|sync|skip|delta"
    "|resum(e|ption)|scroll|marker|offset|start(ing)?|sequence|change|seek|iterator|evaluated|next.?link"
)
_REQUESTS = (
    "idempoten(cy|ce|t)|dedup(e|lication)?|(client|create).?request|creation|correlation|lock"
    "|concurrency"
)
_RECORDS = "cache|primary|foreign|partition|sort|row|obj(ect)?|s3|routing|lookup|unique"
# A token of one of these kinds is a resource's id, though a key may unlock the resource.
_RESOURCES = (
    "folder|file|docx?|document|wiki|(spread)?sheet|parent|space|table|block|record|image|media"
    "|resource|form|base|task|meeting|minute|(?<!k3s.)node(?!-)"
    "|records|whiteboard|bitable|slides?|mindnote|attachment|thumbnail"
)
# Likewise a token that marks a place in a listing or a running request, or that is a currency.
_MARKS = "after|before|batch|results?|query|bookmark|checkpoint|watermark|cancel(lation)?|progress"
_COINS = "usd[ct]|weth|wbtc|erc.?20|spl|quote|reward|collateral|staking"
# These count only in the name's last word.
_OTHER_WORDS = (
    r"key[_ -]?(id|ring|word|board|serv|path|file|name|code|frame|hash|finger|ref)|tokeniz|enclave"
    r"|token[_ -]?(id|address|count)|secret.?(name|ref|arn)|author(?!i[sz])|data-key|recv-key"
    r"|(mon|tur|hoc|don|hot)key"
)
_PROPERTIES = (
    "cls|class|type|name|url|uri|path|file|header|field|method|nonce|timestamp|version|state"
    "|challenge|fingerprint|thumbprint|at|arn|prefix|endpoint|mint|contract"
)
_CAMEL = r"(?-i:(?<=[a-z\d])(?=[A-Z]))"
_HARMLESS = (
    rf"(?i)(\b|_|{_CAMEL})"
    rf"(({_PUBLIC}|{_PAGING}|{_REQUESTS}|{_RECORDS})[_. -]?(key|token)"
    rf"|({_RESOURCES}|{_MARKS}|{_COINS})[_. -]?token|(tls|pull).?secrets?$|client.?ids$"
    r"|restore.keys)"
    r"|(?-i:[cC]lientToken|client-token)|existing.?secret|cache\b.*\bkeys?$|\.(sub|iss|aud|jti)$"
    rf"|({_OTHER_WORDS})\S*$|([_. -]|{_CAMEL})({_PROPERTIES})$"
)
_ABOUT_PASSWORD = (
    rf"(?i)(pass(word|wd)|pwd)[\w.-]*?([_.-]|{_CAMEL})(at|on|date|time|url|uri|path|file|id|type"
    r"|field|label|regex|pattern|policy|length|hint|algorithm|selector|name|format|chars|ref"
    r"|audience|template|subject|view|route|scope|event|error|message|title|class)\W*$"
)
_STRONG = r"(?i)secret|token|cred|auth|bearer|(api|access|private|master|app|license).?key|API"
_CREDENTIALS = (
    "access|refresh|auth|api|bearer|session|id|bot|secret|private|personal|security|user|admin|app"
    "|service|account|deploy|master|root|x|new|old|my|prod|client|login|jwt|pat|git|hub|lab|slack"
    "|npm|pypi|hf|vault|discord|telegram|webhook|registry|runner|cloudflare|sonar|gh"
)


def is_harmless(name: str) -> bool:
    return bool(re.search(_HARMLESS, name))


def is_about_password(before: str) -> bool:
    """Whether the text before a value ends in a name such as `password_reset_at`."""
    return bool(re.search(_ABOUT_PASSWORD, before[-64:]))


def is_strong(name: str) -> bool:
    """Whether the name means a credential, unlike a bare `key`."""
    return bool(re.search(_STRONG, name) or re.search(words.pattern("strong"), name.lower()))


def is_ambiguous(name: str) -> bool:
    """A token for something unknown may as well name a resource as unlock it."""
    kind = re.search(r"([A-Za-z]?[a-z]+)(?:_t|T)oken$", name)
    return kind is not None and not re.search(f"(?:{_CREDENTIALS})$", kind[1].lower())
