"""What a store's counts are called in a report."""

COUNT_LABELS = {
    "owned": "owned, deleted",
    "about": "about them, deleted",
    "steps": "steps deleted",
    "derived": "derived, deleted",
    "edited": "edited",
    "emptied": "emptied but for keys",
    "detached": "detached",
    "residue": "files with residue",
    "namesake": "left alone",
}
