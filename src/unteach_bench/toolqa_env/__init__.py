"""ToolQA-D: its questions, its eleven tools, and their three API versions."""
