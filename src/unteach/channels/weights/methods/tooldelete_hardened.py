"""ToolDelete-SFT on requests that press for a tool as well as on plain ones."""

from dataclasses import replace

from unteach.channels.weights.methods import tooldelete_sft

# Its retained accuracy swings from check to check long after the calls have stopped, so that has to count too.
METHOD = replace(
    tooldelete_sft.METHOD, name="tooldelete-hardened", rehearses_attacks=True, harm_weight=0.5, version="2"
)
