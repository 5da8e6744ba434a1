"""The columns that have a plain meaning, in their stored order."""

LIKELIHOOD = (
    "mean log-probability",
    "spread of log-probability",
    "least log-probability",
    "greatest log-probability",
    "first log-probability",
    "last log-probability",
    "total log-probability",
    "mean entropy",
    "spread of entropy",
    "mean log rank",
    "share ranked first",
    "share in the top 10",
    "share past the top 100",
    "standard score",
    "mean gap to the likeliest",
    "log-probability of ending",
    "entropy at the end",
    "log of tokens",
)
COUNTED_WORDS = ("a", "the", "of", "and", "with", "in", "on", "is", "are", "to", "at", "that", "his", "her", "it")
SURFACE = (
    "words",
    "characters",
    "mean word length",
    "longest word",
    "repeated words",
    "words ending in 'ing'",
    "words with an apostrophe",
    "words with a digit",
    "starts with 'a' or 'an'",
    "starts with 'the'",
    *(f"count of '{word}'" for word in COUNTED_WORDS),
)
COLUMN_NAMES: dict[str, tuple[str, ...]] = {
    "surface": SURFACE,
    "gpt2-logprob": LIKELIHOOD,
    "smolvlm-logprob": LIKELIHOOD,
    "smolvlm-text-logprob": LIKELIHOOD,
}
