"""A slow redactor for whole texts without escapes, sharing only the rules with the scanner.

It has no automaton, partial matches, windows or state: it tries every rule at every place.
"""

from functools import cache

import regex

from handoff_filters.rules.rule import QUOTES, Value


@cache
def compiled(pattern):
    return regex.compile(pattern, regex.ASCII)


def matches(rule, text):
    haystack = text.lower() if rule.ignore_case else text
    places = [
        (at, at + len(anchor))
        for anchor in (map(str.lower, rule.anchors) if rule.ignore_case else rule.anchors)
        if anchor in haystack
        for at in range(len(text))
        if haystack.startswith(anchor, at)
    ]
    for origin, anchor_end in places:
        behind = f"(?<={rule.behind})" + r"(?<![\w-])" * rule.word_start
        lead = compiled(rule.lead).match(text, anchor_end)
        if not lead or not compiled(behind).match(text, origin):
            continue
        value = compiled(f"({rule.value})(?:{rule.tail})").match(text, lead.end())
        if not value:
            continue
        start, end = value.span(1)
        if (
            rule.stop
            and text[start - 1] not in QUOTES
            and (stop := compiled(rule.stop).search(text[start:end]))
        ):
            end = start + stop.start()
        value = Value(text[start:end], text[:start], text[end : end + 1], origin)
        if start < end and rule.check(value):
            while rule.more and (step := compiled(rule.more).match(text, end)):
                end = step.end()
            yield rule, origin, start, end


def redact(rules, text):
    found = [match for rule in rules for match in matches(rule, text)]
    spans = []
    for rule, _, start, end in found:
        name = rule.name
        vendors = [
            it for it in found if rule.general and not it[0].general and start <= it[1] < end
        ]
        if vendors:
            vendor, origin, vendor_start, _ = min(vendors, key=lambda it: (it[1], it[0].priority))
            name, start = vendor.name, vendor_start if origin == start else start
        spans.append((start, rule.priority, end, name))
    output, done = "", 0
    for start, _, end, name in sorted(spans):
        if start >= done:
            output += f"{text[done:start]}[REDACTED:{name}]"
        done = max(done, end)
    return output + text[done:]
