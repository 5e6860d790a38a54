"""What `check` can say about a capture, beside the reasons that it shares with the recorder."""

from typing import NamedTuple

from evalshift_otel._internal.outcomes import Reason


class ErrorReason(Reason):
    """A finding that makes `check` exit with 1."""


class MisleadingReason(Reason):
    """A catch that can make the verdict wrong. Any other leaves it as it is."""


# No case.
STOPS_SYNC = ErrorReason(
    "stops_sync", "The CLI crashes on this, and the whole sync stops. Correct the file or move it away."
)
UNREADABLE = ErrorReason(
    "unreadable_file", "The CLI cannot read the file. Undo any edit, or delete it and record the run again."
)
OTHER_SCHEMA = ErrorReason(
    "other_schema",
    "The CLI reads schema 2.x only. Files of schema 1.x hold no toolset: record those runs again.",
)
NOT_A_CAPTURE = Reason("not_a_capture", "The CLI warns about this JSON file and skips it. Keep it elsewhere.")
MISPLACED = Reason(
    "misplaced",
    "The CLI looks only in captures/<suite>/ and its conv_<16 hex>/ folders. Move the file there.",
)
TOOLSET_MISSING = ErrorReason(
    "toolset_missing",
    "The toolset's file is not in toolsets/. Copy that folder along with captures/, "
    "or record one more run with the same tools.",
)
NEGATIVE_TURN = Reason("negative_turn", "The turn_index is below 0. Count turns from 0.")
SAME_PROMPT = Reason(
    "same_prompt",
    "Another case has the same question and history. Sync with --keep-duplicates to promote both.",
)
TOO_OLD = Reason(
    "too_old", "It is older than captures.max_age in evalshift.yaml. Raise or remove that limit."
)
OTHER_MODEL = Reason(
    "other_model",
    "It was not recorded on defaults.source_model in evalshift.yaml. Name the model you migrate from there.",
)
TURNS_MISSING = Reason(
    "turns_missing",
    "The turn holds no history, and earlier turns are not on disk. "
    "Record the whole messages list as the input, and count turns from 0.",
)
SUITE_FULL = Reason(
    "suite_full",
    "There are more than captures.max_cases in evalshift.yaml allows, so the CLI takes a sample. "
    "Raise or remove that limit.",
)

# A case that can make the verdict wrong.
TOOLSET_DAMAGED = ErrorReason(
    "toolset_damaged",
    "The toolset's file is unreadable or was edited, so `evalshift compare` will stop. "
    "Delete it, and record one more run with the same tools.",
)
NEEDS_ALL_ROUNDS = MisleadingReason(
    "needs_all_rounds",
    "Sync with --rounds all, or set captures.rounds: all in evalshift.yaml. "
    "Otherwise compare replays only the first round, and passes a model that fails later. "
    "`evalshift-otel gate` replays every round.",
)
FIRST_ROUND_ONLY = MisleadingReason(
    "first_round_only",
    "The case was promoted without --rounds all. "
    "Sync with --rounds all --force, which also discards edits to cases.",
)
RESULT_MISSING = MisleadingReason(
    "result_missing",
    "A tool call has no result, so replay ends at that round. Record tools with @capture.tool.",
)
ENDS_ON_TOOL = MisleadingReason(
    "ends_on_tool",
    "The run ends on a tool's result, so compare replays one round more than was recorded. "
    "`evalshift-otel gate` scores only the recorded rounds. Record the closing model call to test it.",
)
EMPTY_QUESTION = MisleadingReason(
    "empty_question",
    "The CLI finds no question, and replays an empty prompt. "
    "Record the input as a string, or as {role, content} messages that end with the user's.",
)
PROMPT_CUT = MisleadingReason(
    "prompt_cut",
    "Replay drops messages after the last user message, later system messages and unknown roles. "
    "Put instructions first and the question last.",
)
TOOLSET_INFERRED = MisleadingReason(
    "toolset_inferred",
    "The toolset was made from the @capture.tool functions, and may differ from what the model saw. "
    "Pass tools= to record the real one.",
)
SHARED_ID = MisleadingReason(
    "shared_conversation_id",
    "Flat captures with one conversation id count as turns, and become one another's history. "
    "If they are separate runs, name conversations with capture.conversation(), not on the decorator.",
)
MARKER_EXPECTED = MisleadingReason(
    "marker_expected",
    "The case expects an argument with a marker such as [REDACTED_EMAIL], which stands for any such value, "
    "so a model that passes the wrong one is not caught. Use the default masking, or call stand_in_redactor "
    "from your redactor, and record again.",
)

# A case, with something to know.
OWN_VARIABLES = Reason(
    "own_variables",
    "The input is a dict, whose keys the CLI takes for your prompt template's variables. With the template "
    "of `evalshift init`, compare stops for the whole suite. Record the list of messages instead.",
)
SETTINGS_IGNORED = Reason(
    "settings_ignored",
    "Replay does not send these settings. The token limit of compare is defaults.max_tokens in "
    "evalshift.yaml; `evalshift-otel gate` sets one that is large enough.",
)
UNKNOWN_FIELDS = Reason(
    "unknown_fields",
    "The request had fields that evalshift-otel does not know, and replay does not send them. "
    "If one changes what the model sees, please report it.",
)

# A suite as a whole.
TOOLS_UNTESTED = Reason(
    "tools_untested",
    "No case expects these tools, so a model that never calls them will pass. Record runs that use them.",
)
MIXED_AGENTS = Reason(
    "mixed_agents",
    "The suite mixes agents, so one that breaks can hide among the others. "
    "Give each a suite of its own: in code, if that names the suite, or else with",
)
NO_TOOLS_OFFERED = Reason(
    "no_tools",
    "No case has tools, and the other evaluators of `evalshift init` only advise, so compare gives no "
    "verdict. Run `evalshift-otel gate`, which compares the answers too.",
)


class Finding(NamedTuple):
    reason: Reason
    detail: str = ""
    """What is particular to this capture."""


class BadFile(Exception):
    """A file gives no case. The arguments are those of its `Finding`."""
