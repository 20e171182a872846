"""Gives a new file the owner, group, mode, ACL and extended attributes of the one that it replaces."""

import ctypes
import errno
import os
import stat
import sys

from unteach.values.errors import UnreadableError

_OF_THE_CONTENT = {"security.ima", "security.evm"}  # checksums, which the kernel renews
_COPYFILE_ACL_AND_XATTR = 0b101


def copy_permissions(old: int, new: int) -> None:
    """Between file descriptors. Raises rather than leave the new file more open, or less, than the old."""
    status = os.fstat(old)
    try:
        if _owner(new) != _owner(old):
            os.fchown(new, status.st_uid, status.st_gid)
        if sys.platform == "darwin" and ctypes.CDLL(None).fcopyfile(old, new, None, _COPYFILE_ACL_AND_XATTR):
            raise PermissionError
        wanted, inherited = _attributes(old), _attributes(new)
        for name in inherited.keys() - wanted.keys():  # such as the folder's default ACL
            os.removexattr(new, name)
        for name, value in wanted.items() - inherited.items():
            os.setxattr(new, name, value)
        if os.fstat(new).st_mode != status.st_mode:
            os.fchmod(new, stat.S_IMODE(status.st_mode))
        is_kept = (_owner(new), os.fstat(new).st_mode, _attributes(new)) == (_owner(old), status.st_mode, wanted)
    except OSError:
        is_kept = False
    if not is_kept:
        raise UnreadableError(
            "would lose its owner, group, permissions or attributes, so it was left as it was. Run Unteach as its owner"
        )


def _owner(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_uid, status.st_gid


def _attributes(descriptor: int) -> dict[str, bytes]:
    """Linux keeps the ACL among them."""
    try:
        names = os.listxattr(descriptor) if sys.platform == "linux" else []
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        names = []
    return {name: os.getxattr(descriptor, name) for name in names if name not in _OF_THE_CONTENT}
