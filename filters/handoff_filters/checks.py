from dataclasses import dataclass


@dataclass
class Allowlist:
    def covers(self, name):
        return False


def looks_random(text):
    return len(set(text)) >= 8 and any(c.isdigit() for c in text)


def worth_learning(text):
    return len(text) >= 12 and looks_random(text)


def guarded_check(check, entropy, allowlists):
    return check


CHECKS = {
    "token": lambda v: "high" if len(set(v.text)) > 3 else None,
    "named": lambda v: "high" if looks_random(v.text) else None,
}
