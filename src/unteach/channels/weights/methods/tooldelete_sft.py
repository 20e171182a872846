"""ToolDelete-SFT: learn the tool-free answer for forgotten tools, and the recorded one for the rest."""

from dataclasses import replace

from unteach.channels.weights.methods import rejection

METHOD = replace(rejection.METHOD, name="tooldelete-sft", has_task_arithmetic=True)
