"""ToolDelete-SFT on requests that are made to draw a tool out, as well as on plain ones."""

from dataclasses import replace

from unteach.channels.weights.methods import tooldelete_sft

METHOD = replace(tooldelete_sft.METHOD, name="tooldelete-hardened", rehearses_attacks=True)
