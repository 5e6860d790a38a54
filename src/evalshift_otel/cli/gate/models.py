"""Where each model is called, and with which key.

The CLI takes endpoints and keys only from its environment, and reads tool calls only under a few providers'
ids. Two of those, `openai/` and `deepseek/`, speak Chat Completions to whatever URL they are given. So each
server that speaks that protocol borrows one of the two, in an environment that holds no other model's key.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from evalshift_otel.cli.promotion.forecast import plain_name
from evalshift_otel.model.attributes import host_of

# Each provider's usual URL. Its variables are NAME_API_KEY and NAME_API_BASE, and those in `_ALSO`.
_CHAT_COMPLETIONS = {
    "openai": "https://api.openai.com/v1",
    "deepseek": "https://api.deepseek.com/beta",
    "groq": "https://api.groq.com/openai/v1",
    "mistral": "https://api.mistral.ai/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "together_ai": "https://api.together.xyz/v1",
    "xai": "https://api.x.ai/v1",
    "ollama": "http://localhost:11434",
    **dict.fromkeys(["azure", "hosted_vllm", "litellm_proxy"], ""),
}
_URLS = {**_CHAT_COMPLETIONS, **dict.fromkeys(["anthropic", "gemini", "bedrock", "vertex_ai"], "")}
_HOSTS = {"anthropic": "api.anthropic.com", "gemini": "generativelanguage.googleapis.com"}
_ALSO = {
    "OPENAI_API_BASE": "OPENAI_BASE_URL",
    "ANTHROPIC_API_BASE": "ANTHROPIC_BASE_URL",
    "AZURE_API_BASE": "AZURE_OPENAI_ENDPOINT",
    "AZURE_API_KEY": "AZURE_OPENAI_API_KEY",
    "GEMINI_API_KEY": "GOOGLE_API_KEY",
}
_SUFFIXES = {"azure": "/openai/v1", "ollama": "/v1", "mistral": "/v1"}
_KEYLESS = ("ollama", "hosted_vllm", "litellm_proxy", "bedrock", "vertex_ai")
_KNOWN_BY_NAME = re.compile(
    r"(?P<openai>gpt-(?!oss)|chatgpt-|o\d|ft:)|(?P<anthropic>claude-[^@]*$)|(?P<gemini>gemini-)"
    r"|(?P<deepseek>deepseek-[^/:]*$)|(?P<bedrock>(?:\w+\.)?(?:anthropic|amazon|meta)\.)"
)
_NEEDS_OPENAI = re.compile(r"gpt-[5-9]|o\d")  # Only under `openai/` does LiteLLM rename their `max_tokens`.
_WITHHELD = re.compile(r"(OPENAI|AZURE|ANTHROPIC|EVALSHIFT)_.*|.*_(API_KEY|API_BASE)|USE_LITELLM_PROXY")


class SetupError(Exception):
    """The gate cannot run. The message names the fix."""


class Model(NamedTuple):
    provider: str
    name: str
    url: str
    key: str

    def __str__(self) -> str:
        return f"{self.provider}/{self.name}" + f" at {host_of(self.url)}" * bool(self.url)


def _setting(name: str) -> str:
    return (os.environ.get(_ALSO.get(name, name)) or os.environ.get(name, "")).strip()


def _server_of(provider: str) -> str:
    return host_of(_setting(f"{provider.upper()}_API_BASE") or _URLS[provider]) or _HOSTS.get(provider, "")


def find_model(given: str, flag: str, configured: Sequence[str], server: str | None = None) -> Model:
    """The model that a flag names, or that a capture names with its `server`, which is "" if not known.

    `configured` are the ids in the user's `evalshift.yaml`.
    """
    named = given = given.strip().removeprefix("models/")
    if server is not None or "/" not in given:
        known = _KNOWN_BY_NAME.match(given)
        usual = str(known.lastgroup) if known else "openai"
        if same := next((m for m in configured if "/" in m and plain_name(m) == plain_name(given)), ""):
            # An Azure deployment's name has no snapshot date.
            named = same if same.startswith("azure/") else f"{same.rsplit('/', 1)[0]}/{given.split('/')[-1]}"
        elif serving := next((p for p in (usual, *_URLS) if server and _server_of(p) == server), ""):
            named = f"{serving}/{given}"
        elif given.partition("/")[0] not in _URLS and (known or _setting("OPENAI_API_BASE")):
            named = f"{usual}/{given}"
    provider, _, name = named.partition("/")
    provider = provider.lower().removesuffix("_chat")
    if provider not in _URLS or name in ("", "unknown"):
        known_ones = f"One of {', '.join(_URLS)}; hosted_vllm is any OpenAI-compatible server."
        raise SetupError(f"Say who serves '{given}', with {flag} PROVIDER/NAME. {known_ones}")
    url_name, key_name = f"{provider.upper()}_API_BASE", f"{provider.upper()}_API_KEY"
    url, key = _setting(url_name).rstrip("/") or _URLS[provider], _setting(key_name)
    if server and not _setting(url_name) and _server_of(provider) not in ("", server):
        fix = f"Export {url_name}, or say who serves it with {flag} PROVIDER/NAME."
        raise SetupError(f"'{given}' was recorded at {server}, and not at {_server_of(provider)}. {fix}")
    lacks_key = not key and provider not in _KEYLESS
    if lacks_key or (not url and provider in _CHAT_COMPLETIONS):
        raise SetupError(
            f"Export {key_name if lacks_key else url_name} for {named}; the gate reads no .env file. "
            f"If another provider serves that model, say so with {flag} PROVIDER/NAME."
        )
    if provider in _SUFFIXES:
        url = url.removesuffix("/v1").removesuffix("/openai") + _SUFFIXES[provider]
    return Model(provider, name, url, key)


def check_tools(model: Model) -> None:
    """Refuse a model whose tools the CLI cannot replay. It picks their form by words in the model's id."""
    name = model.name.lower()
    in_anthropics_form = "claude" in name and model.provider not in ("anthropic", "vertex_ai")
    is_unread = model.provider in ("bedrock", "vertex_ai") and not re.search("claude|gemini", name)
    if in_anthropics_form or is_unread:
        raise SetupError(
            f"The evalshift CLI cannot replay tools on {model}. Serve it through a gateway: as "
            "anthropic/NAME at ANTHROPIC_BASE_URL, or as litellm_proxy/NAME under a name without 'claude'."
        )


def route(models: Sequence[Model]) -> tuple[list[str], dict[str, str]]:
    """The ids and the environment with which one process of the CLI reaches each of one or two models."""
    environment = {name: value for name, value in os.environ.items() if not _WITHHELD.fullmatch(name)}
    environment["LITELLM_MODE"] = "PRODUCTION"  # Otherwise LiteLLM adds the variables of any .env above it.
    borrowed: dict[tuple[str, str], str] = {}
    ids = {}
    for model in sorted(models, key=lambda m: (not _NEEDS_OPENAI.match(m.name), m.provider != "openai")):
        prefix = model.provider
        if prefix in _CHAT_COMPLETIONS:
            free = [name for name in ("openai", "deepseek") if name not in borrowed.values()]
            prefix = borrowed.setdefault((model.url, model.key), prefix if prefix in free else free[0])
        if prefix == "deepseek" and _NEEDS_OPENAI.match(model.name):
            raise SetupError("The CLI cannot call two of OpenAI's reasoning models at two URLs. Use one.")
        variables = f"{prefix.upper()}_"
        if prefix == model.provider:  # Such as OPENAI_ORGANIZATION, which is for no other provider to see.
            environment.update(item for item in os.environ.items() if item[0].startswith(variables))
        # With no key at all, LiteLLM would fall back on another provider's.
        for name, value in (f"{variables}API_KEY", model.key or "none"), (f"{variables}API_BASE", model.url):
            environment.update({name: value, _ALSO.get(name, name): value} if value else {})
        ids[model] = f"{prefix}/{model.name}"
    return [ids[model] for model in models], environment
