def count_letters(texts):
    """An embedding whose scores can be worked out on paper."""
    return [[float(text.count(letter)) for letter in "abc"] for text in texts]


INDEX = {"dims": 3, "embed": count_letters, "fields": ["text", "tags[*]"]}


def keys(items):
    return [item.key for item in items]


def scores(items):
    return {item.key: item.score and round(item.score, 3) for item in items}
