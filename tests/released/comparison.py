"""Does an answer of today include the one that a release gave?"""

# Their words are for people, or their values are random. Only their presence and type are promised.
FREE_VALUES = {"message", "cause", "text", "advice", "secret", "hint"}
# Lists that may gain items
OPEN_LISTS = {"notices", "warnings", "findings"}


def losses(then, now, place="", key=""):
    """Each place where `now` lacks or changes something of `then`. Added keys are fine."""
    if isinstance(then, dict) and isinstance(now, dict):
        for name, value in then.items():
            if name in now:
                yield from losses(value, now[name], f"{place}.{name}", name)
            else:
                yield f"{place}.{name} is gone"
    elif isinstance(then, list) and isinstance(now, list) and key in OPEN_LISTS:
        for item in then:
            if all(any(losses(item, other, key=key)) for other in now):
                yield f"{place} lacks {item!r}"
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from losses(*pair, f"{place}[{index}]", key)
    elif then != now and not (key in FREE_VALUES and then and now and isinstance(then, str) and isinstance(now, str)):
        yield f"{place} was {then!r:.300}, and is {now!r:.300}"
