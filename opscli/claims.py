"""What a caller's variables say that it is. A warm call imports this, so it imports nothing."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Literal

    Claim = Literal["agent", "ci"]

# An agent that runs in CI is an agent, so those come first.
CLAIMS: "dict[Claim, tuple[str, ...]]" = {
    "agent": (
        *("AI_AGENT", "CLAUDECODE", "CODEX_CI", "CODEX_SANDBOX", "CODEX_THREAD_ID"),
        *("CURSOR_AGENT", "GEMINI_CLI"),
    ),
    "ci": ("CI", "BUILDKITE", "GITHUB_ACTIONS", "GITLAB_CI", "JENKINS_URL", "TF_BUILD"),
}


def claim_of(environ: "Mapping[str, str]") -> "Claim | None":
    for claim, names in CLAIMS.items():
        if any(environ.get(name, "").lower() not in ("", "0", "false") for name in names):
            return claim
    return None
