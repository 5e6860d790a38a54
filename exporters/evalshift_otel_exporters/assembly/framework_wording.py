"""The exact words by which frameworks show what they demand of a reply, and what they refused."""

from __future__ import annotations

import re

from evalshift_otel._internal.jsonio import Json
from evalshift_otel.model.records import Message, ModelCall, ToolRequest

# How Strands and DSPy's ReAct describe the tool that takes the answer.
_ANSWER_TOOLS = ("IMPORTANT: This StructuredOutputTool should only", "Submit the final outputs for the task.")

_REFUSED_ARGUMENTS = re.compile(
    r"""(?:\[error\]\ |\{\s*"error"\s*:\s*"?)?(?:  # Where the format has no flag for an error.
        Validation\ failed\ for\ \S+\ Please\ fix\ the\ following\ errors:  # Strands
      | Unexpected\ error\ validating\ \S+:
      | Error:\ Validation\ failed\ for\ input\ parameters:
      | Execution\ error\ in\ (?P<tool>\S+):\ \nTraceback.*(?:  # DSPy
            in\ _validate_and_parse_args\n
          | \nValueError:\ Missing\ required\ final\ output
          | \nTypeError:\ (?:\S+\.)?(?P=tool)\(\)\ missing
        )
      | (?:
            Error\ invoking\ tool\ '\S+'\ with\ kwargs\ .*?\ with\ error:\n\   # LangGraph
          | (?:\d+\ validation\ errors?:\s```json\s)?  # pydantic-ai
            \[\s*\{\s*"type":\s*"\w+",\s*"loc":\s*\[\s*"
        )(?P<field>[\w-]+)
    )""",
    re.VERBOSE | re.DOTALL,
)

_DSPY_PROMPT = "Your input fields are:\n"
_DSPY_OUTPUTS = re.compile(
    r"\nYour output fields are:\n(.*?)\n(?:Output format \(|All interactions )", re.DOTALL
)
_DSPY_FIELD = re.compile(r"^\d+\. `(\w+)` \((.*?)\)", re.MULTILINE)
# How its XML and chat adapters ask for the fields, and how each must begin in the reply.
_DSPY_FORMS = {
    "Use this format for text outputs. Put field tags": r"<{}[\s/>]",
    "Respond with the corresponding output fields, starting with": r"(?m)^[^\S\n]*\[\[ ## {} ## \]\]",
}


def answer_tools(call: ModelCall) -> set[str]:
    """The offered tools that take the answer. The framework asks again until one of them is called."""
    tools = call.tools.tools if call.tools else ()
    return {tool["name"] for tool in tools if str(tool.get("description")).startswith(_ANSWER_TOOLS)}


def lacks_field(call: ModelCall) -> bool:
    """Whether the reply is without a field that DSPy's prompt asks for, and that cannot be None."""
    system = str(call.input[0]["content"]) if call.input else ""
    if not (system.startswith(_DSPY_PROMPT) and (outputs := _DSPY_OUTPUTS.search(system))):
        return False
    needed = [name for name, kind in _DSPY_FIELD.findall(outputs[1]) if "NoneType" not in kind]
    forms = [form for words, form in _DSPY_FORMS.items() if words in str(call.input[-1]["content"])]
    if len(forms) != 1:
        return False
    # A field's description may have a numbered list of its own. Only real fields are in the prompt's outline.
    starts = (re.compile(forms[0].format(name)) for name in needed)
    return any(start.search(system) and not start.search(call.output) for start in starts)


def refuses_arguments(result: Message, call: ModelCall, request: ToolRequest) -> bool:
    """Whether it says that the request was invalid, so that the tool never ran."""
    match = _REFUSED_ARGUMENTS.match(str(result["content"]))
    if not (match and match["field"]):
        return match is not None
    # These two use the same words when the tool itself meets invalid data.
    tools = call.tools.tools if call.tools else ()
    schema: dict[str, Json] = next(
        (tool["input_schema"] for tool in tools if tool["name"] == request.name), {}
    )
    known = schema.get("properties")
    return match["field"] in request.arguments or (isinstance(known, dict) and match["field"] in known)
