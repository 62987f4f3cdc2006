"""Which keys name a credential, and which values under such a key are one."""

from __future__ import annotations

import re
from typing import Callable

IsSensitive = Callable[[str], bool]


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Words that mark a credential, wherever they are in a key.
_CERTAIN = _set(
    "password passwords passwd passphrase secret secrets credential credentials creds authorization bearer "
    "webhook"
)
# Words that mark a credential at the end of a key, unless one of _ORDINARY comes before them.
_LIKELY = _set("token pass pwd auth pat cookie")
# Words that make a `key` or `token` beside them a credential.
_ISSUERS = _set(
    "access account admin anthropic api app auth aws azure bot clearml client cohere comet consumer datadog "
    "db deploy encryption fernet gcp gemini gh git github gitlab google groq hf hub huggingface jwt kaggle "
    "licence license master mlflow neptune ngc npm oauth openai openrouter private pypi refresh registry sas "
    "security service signing slack ssh storage stripe subscription tracking vault wandb deepseek fireworks "
    "mistral perplexity pinecone replicate together xai"
)
# After these, `key` may also mean a look-up key.
_VAGUE_ISSUERS = _set("account app bot client consumer db deploy master registry service storage tracking")
_ISSUED = _set("key keys token tokens pass")
# After these, `token` belongs to a vocabulary, and `pass` is a pass over data.
_ORDINARY = _set(
    "action additional answer assistant audio backward band begin blank boa bod boi bos bov break by call "
    "class cls code context continuation control decoder default delay delimiter doc document duration each "
    "empty encoder end entity eoa eod eoi eol eom eop eos eot eov every existing extra fake fill fim first "
    "forward fusion generated global gmask high ignore image img init initial initializer input instance "
    "label lang language last latent line low mask max media message middle min modifier multi negative new "
    "newline next no null num of one output pad padded padding patch pause per placeholder pool pooling "
    "positive prefix prompt pull query question reasoning reg register reserved response second sentinel sep "
    "separator single sink sos source space special speech split src start step stop suffix summary target "
    "task text tgt think thinking tile timestamp to tool trigger turn two unique unk unknown utterance video "
    "vision visual word"
)
# After these, `secret` only refers to a secret, or counts them.
_REFERRING = _set("existing no num of pull")
# At the end of a key, these mark a value that describes or locates a credential, and is not one.
_ABOUT = _set(
    "arn audience backend class column config count dim dir directory enabled endpoint env environment "
    "expiration expiry field file filename folder format helper host id ids index len length lifetime limit "
    "location login manager method mode name names namespace path policy port prefix prob provider rate "
    "ratio ref region required scope seconds size sock source stdin store strategy timeout ttl type uri url "
    "user username var variable version weight"
)
_ABOUT_ITSELF = (["access", "key", "id"], ["webhook", "url"], ["vault", "secret", "id"])
_SWITCHES = _set("true false yes no on off auto none null ??? str int float bool list dict nonetype")
_LONGEST_KEY = 200
_LONGEST_COUNT = 9

_HINT = re.compile(r"(?i)key|token|pass|pwd|secret|cred|auth|bearer|webhook|pat|cookie")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?")
_REFERENCE = re.compile(
    r"(?s)\$[A-Z_][A-Z0-9_]*|\$[{(].*[})]|\{\{.*\}\}|(?:secretsmanager://|kubernetes://|file://|s3://|arn:).*"
)
_PATH = re.compile(r"(?:~|\.\.?|/[\w.-]+)(?:/[\w.-]+)+/?|[\w./-]+\.(?:ya?ml|json|toml|py|txt)")


def _words(key: str) -> list[str]:
    """`hf_token`, `hfToken` and `HFTOKEN` alike."""
    words = []
    for word in map(str.lower, _WORD.findall(key[-_LONGEST_KEY:])):
        for end in ("password", "passwd", "secret", "token", "key", "pass"):
            start = word[: -len(end)]
            if word.endswith(end) and start and (end in _CERTAIN or start in _ISSUERS | _CERTAIN):
                words += [start, end]
                break
        else:
            words.append(word)
    return words


def names_credential(key: str) -> bool:
    if not _HINT.search(key) or describes(key):
        return False
    words = _words(key)
    pairs = list(zip(["", *words], words))
    for before, word in pairs:
        if (word in _CERTAIN and before not in _REFERRING) or (word in _ISSUED and before in _ISSUERS):
            return True
    before, last = pairs[-1] if pairs else ("", "")
    if last == "token" and not _ISSUERS.isdisjoint(words):
        return True
    return (last in _LIKELY and before not in _ORDINARY) or (words[:-1] == ["token"] and last in _ISSUERS)


def is_doubtful(key: str) -> bool:
    """Whether the key only might name a credential, as `concept_token` and `registry_key` do."""
    words = _words(key)
    if not names_credential(key) or words[-1] in _CERTAIN or words == ["token"]:
        return False
    return not any(
        word in _ISSUED and before in _ISSUERS | _CERTAIN and not ("key" in word and before in _VAGUE_ISSUERS)
        for before, word in zip(words, words[1:])
    )


def describes(key: str) -> bool:
    """Whether the key is such as `password_file` or `secretName`."""
    words = _words(key)
    is_about = bool(words) and words[-1] in _ABOUT
    return is_about and not any(words[-len(ending) :] == ending for ending in _ABOUT_ITSELF)


def is_secret(key: str, value: object, is_sensitive: IsSensitive = names_credential) -> bool:
    """Whether `value` is a credential: not a switch, a count, a vocabulary's token, or where to find one."""
    if not isinstance(value, (str, int)) or not is_sensitive(key):
        return False
    text, last = str(value).strip(), "".join(_words(key)[-1:])
    if not text or text.lower() in _SWITCHES or _REFERENCE.fullmatch(text):
        return False
    if _NUMBER.fullmatch(text):
        return text.isdecimal() and len(text) > (_LONGEST_COUNT if "token" in key.lower() else 3)
    if last == "token" and text[0] + text[-1] in ("<>", "[]", "()"):
        return False
    if last in ("pwd", "credentials") and text.startswith("/"):
        return False
    return "pass" in last or not _PATH.fullmatch(text) or is_unguessable(text)


def is_unguessable(text: str) -> bool:
    """Whether it looks randomly generated, so that it will not appear in other text by chance."""
    runs = re.findall(r"[A-Za-z0-9+]{16,}|(?:[0-9a-f]{4}-){4}[0-9a-f]{12}", text)
    # Words, in any case, change less often between small letters, capitals and digits.
    return any(len(re.findall(r"[a-z]+|[A-Z]+|[0-9]+", run)) >= len(run) / 3 for run in runs)
