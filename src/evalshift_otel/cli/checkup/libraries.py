"""What `doctor` says of each model library and framework that is installed."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import metadata

from evalshift_otel.cli.checkup.diagnosis import Diagnosis

_COVERED = (
    *("openai", "anthropic", "google-genai", "boto3", "groq", "mistralai", "cohere", "ollama"),
    *("litellm", "dspy", "langchain-core", "langgraph"),
    *("strands-agents", "openai-agents", "pydantic-ai-slim"),
)
"""The tests run these."""

_LIKELY_COVERED = (
    *("together", "fireworks-ai", "cerebras-cloud-sdk", "openrouter", "portkey-ai", "azure-ai-inference"),
    *("huggingface-hub", "llama-index-core", "crewai", "autogen-core", "ag2", "semantic-kernel", "agno"),
    *("agent-framework-core", "google-adk", "smolagents", "haystack-ai", "instructor", "mirascope"),
    "aiobotocore",
)

_BY_HAND = "Record its calls with record_model_call()."
_OVER_GRPC = ("calls Gemini over gRPC", "Call it with google-genai.")
_IN_PROCESS = ("can run a model in this process", "Serve it over HTTP, or use record_model_call().")
_NOT_COVERED = {
    **dict.fromkeys(["google-generativeai", "google-cloud-aiplatform"], _OVER_GRPC),
    "xai-sdk": ("calls models over gRPC", "Use xAI's OpenAI-compatible endpoint."),
    "claude-agent-sdk": ("calls the model from another process", _BY_HAND),
    "replicate": ("has a protocol of its own", _BY_HAND),
    "ibm-watsonx-ai": ("has a protocol of its own", _BY_HAND),
    **dict.fromkeys(["transformers", "vllm", "llama-cpp-python", "mlx-lm"], _IN_PROCESS),
}


def findings() -> Iterator[Diagnosis]:
    installed = {
        name: version for name in (*_COVERED, *_LIKELY_COVERED, *_NOT_COVERED) if (version := _version(name))
    }
    if covered := _listed(installed, _COVERED):
        yield Diagnosis("ok", f"Covered: {covered}.")
    if likely := _listed(installed, _LIKELY_COVERED):
        yield Diagnosis(
            "note", f"Covered when they call a chat endpoint over HTTP, but not tested: {likely}."
        )
    for name, (why, fix) in _NOT_COVERED.items():
        if name in installed:
            yield Diagnosis("warning", f"Not covered: {name} {installed[name]}, which {why}.", fix)
    if not installed:
        yield Diagnosis(
            "note",
            "No model library that we know is installed. Calls with httpx, requests or aiohttp are covered.",
            "If the application has one, run this in its environment.",
        )


def _version(name: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=name)), None)


def _listed(installed: dict[str, str], names: tuple[str, ...]) -> str:
    return ", ".join(f"{name} {installed[name]}" for name in names if name in installed)
