"""Keep secrets in URLs out of messages and files."""

import re


def without_credentials(text: str) -> str:
    """Drop passwords and tokens from each URL in `text`. An SSH user name is no secret."""
    text = re.sub(r"(ssh://[^\s/:@]+):[^\s/]*@", r"\1@", text)
    return re.sub(r"(?<!ssh)://(?:[^\s/]*@)?([^\s?]*)(?:\?\S*)?", r"://\1", text)
